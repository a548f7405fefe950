//! The operator with the chart's arguments, and no rights but those of its service account.

use confed_testbed::{
    Api, ApiServer, Cli, Mark, NAMESPACE, Operator, config_map, eventually, propagation, secret,
    unique,
};
use serde_json::{Value, json};

use crate::install::{CONFED, helm::HELM_3};

/// The chart on a host of its own, the operator run as its Deployment would, and the member `eu`.
pub(crate) struct Installation {
    pub(crate) host: ApiServer,
    pub(crate) member: ApiServer,
    pub(crate) operator: Operator,
    /// A namespace on the host that no other test uses in the member.
    pub(crate) namespace: String,
    account: Api,
    cli: Cli,
}

impl Installation {
    pub(crate) async fn start() -> Self {
        let (host, member) = tokio::join!(ApiServer::start(), ApiServer::shared(0));
        let federation = unique("chart");
        let values = json!({
            "federation": federation,
            "allowedKinds": ["Deployment.apps"],
            "settings": {"trialPeriod": "1s"},
        });
        HELM_3.deploy(&host, &values).await;

        let pod = host.get("Deployment", NAMESPACE, "confed").await["spec"]["template"].clone();
        let account = pod["spec"]["serviceAccountName"].as_str().unwrap();
        let token = host.service_account_token(NAMESPACE, account, 3600).await;
        let account = Api::new(host.kubeconfig().with_token(&token));
        let operator = pod["spec"]["containers"][0]["args"].as_array().unwrap()[1..]
            .iter()
            .map(|argument| argument.as_str().unwrap())
            .filter(|it| {
                !it.starts_with("--listen=") && *it != format!("--federation={federation}")
            })
            .fold(Operator::options(CONFED, &account.kubeconfig(), &federation), |options, it| {
                options.argument(it)
            });
        let operator = operator.start().await;
        operator.wait_leading().await;

        let cli = Cli::new(CONFED, &host.kubeconfig());
        let kubeconfig = member.kubeconfig().file();
        let join = ["join", "eu", "--restart-workloads", "--member-kubeconfig"];
        cli.run(&[&join[..], &[kubeconfig.to_str().unwrap()]].concat()).await.success();
        host.wait_ready("MemberCluster", "", "eu").await;
        let namespace = host.namespace("shop").await;
        Self { host, member, operator, namespace, account, cli }
    }

    /// Applies a Propagation to every member, and waits until it is Ready.
    pub(crate) async fn propagate(&self, name: &str, mut spec: Value) {
        spec["placement"] = json!({"selector": {}});
        self.host.apply(propagation(&self.namespace, name, spec)).await;
        self.host.wait_ready("Propagation", &self.namespace, name).await;
    }

    /// Sets the one value of a ConfigMap on the host.
    pub(crate) async fn edit(&self, name: &str, value: &str) {
        self.host.apply(config_map(&self.namespace, name, json!({"value": value}))).await;
    }

    /// Waits until the member's copy has that value.
    pub(crate) async fn arrived(&self, name: &str, value: &str) {
        self.member.wait_data(&self.namespace, name, json!({"value": value})).await;
    }
}

/// A Deployment that consumes the ConfigMap of the same name.
pub(crate) fn consumer(namespace: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    let container =
        json!({"name": "app", "image": "app", "envFrom": [{"configMapRef": {"name": name}}]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}

#[tokio::test]
async fn the_charts_rights_are_enough_for_the_operator_and_reach_no_further() {
    let it = Installation::start().await;
    let (host, ns) = (&it.host, it.namespace.as_str());

    it.edit("web", "1").await;
    host.apply(json!([consumer(ns, "web"), secret(ns, "key", json!({"key": "value"}))])).await;
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "withDependencies": true});
    it.propagate("web", json!({"sources": [web]})).await;
    it.arrived("web", "1").await;

    let sources = json!([{"kind": "Secret", "namespace": ns, "name": "key"}]);
    host.apply(propagation("", "key", json!({"sources": sources, "placement": {"selector": {}}})))
        .await;
    host.wait_ready("ClusterPropagation", "", "key").await;

    // More revisions than the history holds, so that checkpoints are deleted as well as written.
    let staged =
        json!({"sources": [{"kind": "ConfigMap", "name": "app"}], "rollout": {"historyLimit": 1}});
    for value in ["1", "2", "3", "4"] {
        it.edit("app", value).await;
        it.propagate("app", staged.clone()).await;
        it.arrived("app", value).await;
    }
    eventually("a checkpoint to be deleted", || async {
        let deletes = host.writes_since(Mark::default()).await.of("secrets").verb("delete");
        !deletes.succeeded().summary().is_empty()
    })
    .await;

    it.cli.run(&["takeover", "eu"]).await.success();
    host.wait_for("ConfigMap", NAMESPACE, "confed-settings-status", |status| {
        status["data"]["lastKnownGood.yaml"] == "trialPeriod: 1s\n"
    })
    .await;
    eventually("an event", || async { !host.list("Event", ns).await.is_empty() }).await;
    assert_eq!(it.operator.terminate().await.code, 0);
    host.requests_since(Mark::default()).await.matching(|it| it.code == 403).assert_none();

    for forbidden in [
        format!("update configmaps -n {ns}"),
        format!("delete secrets -n {ns}"),
        format!("patch deployments -n {ns}"),
        format!("patch propagations -n {ns}"),
        format!("get pods -n {ns}"),
        format!("update configmaps/confed-settings -n {NAMESPACE}"),
        format!("update leases/other -n {NAMESPACE}"),
        format!("create serviceaccounts --subresource token -n {NAMESPACE}"),
        "create memberclusters".to_owned(),
        "create clusterrolebindings".to_owned(),
    ] {
        let question: Vec<_> = ["auth", "can-i"].into_iter().chain(forbidden.split(' ')).collect();
        assert_eq!(it.account.kubectl(&question).await.stdout, "no\n", "{forbidden}");
    }
}
