//! An installation's whole life, with the operator in pods.

use confed_testbed::{Api, NAMESPACE, config_map, eventually, eventually_eq, propagation};
use serde_json::{Value, json};

use crate::nodes::with_nodes;

#[tokio::test]
async fn install_failover_upgrade_and_uninstall_lose_nothing() {
    with_nodes(&["host", "eu"], async |nodes| {
        let (host, member) = (&nodes.host, &nodes.cluster("eu"));
        // A member that is known by name shows that the image can resolve names.
        let address = member.url().trim_start_matches("https://");
        let mut values = json!({"hostAliases": [{"ip": address, "hostnames": ["eu.test"]}]});
        nodes.deploy(values.clone()).await;

        let credentials = member.kubeconfig().with_server("https://eu.test");
        host.register_member("eu", &credentials, &json!({})).await;
        host.ensure_namespace("shop").await;
        let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
        let spec = json!({"sources": sources, "placement": {"selector": {}}, "prune": true});
        host.apply(propagation("shop", "app", spec)).await;
        let edit = async |step: &str| {
            host.apply(config_map("shop", "app", json!({"step": step}))).await;
        };
        let copy_at = async |step: &str| {
            member.wait_data("shop", "app", json!({"step": step})).await["metadata"]["uid"].clone()
        };
        edit("installed").await;
        let uid = copy_at("installed").await;

        let first = leader(host).await;
        host.delete("Pod", NAMESPACE, &first).await;
        host.wait_gone("Pod", NAMESPACE, &first).await;
        edit("failed over").await;
        assert_eq!(copy_at("failed over").await, uid);
        let second = leader(host).await;
        assert_ne!(second, first);

        values["allowedKinds"] = json!(["Deployment.apps"]);
        values["settings"] = json!({"limits": {"qps": 123}});
        tokio::join!(nodes.deploy(values.clone()), edit("upgrading"));
        assert_eq!(copy_at("upgrading").await, uid);
        host.wait_gone("Pod", NAMESPACE, &second).await;
        edit("upgraded").await;
        assert_eq!(copy_at("upgraded").await, uid);
        the_upgrade_is_in_force(host).await;
        the_control_plane_accepts_the_budget_and_the_policies(host).await;

        nodes.helm(&["uninstall", "confed", "--wait"]).await.success();
        eventually_eq("the number of pods", 0, || async {
            host.list("Pod", NAMESPACE).await.len()
        })
        .await;
        assert_eq!(copy_at("upgraded").await, uid);
        assert!(host.exists("MemberCluster", "", "eu").await);
        assert!(host.exists("Propagation", "shop", "app").await);

        edit("uninstalled").await;
        nodes.deploy(values).await;
        assert_eq!(copy_at("uninstalled").await, uid);

        let kubeconfig = format!("--member-kubeconfig={}", member.kubeconfig().file().display());
        nodes.confed(&["unjoin", "eu", &kubeconfig]).await.success();
        assert_eq!(copy_at("uninstalled").await, uid);
    })
    .await;
}

/// The name of the pod that holds the Lease.
async fn leader(host: &Api) -> String {
    eventually("a pod to hold the Lease", || async {
        let lease = host.get_opt("Lease", NAMESPACE, "confed").await?;
        let (pod, _) = lease["spec"]["holderIdentity"].as_str()?.split_once('_')?;
        host.exists("Pod", NAMESPACE, pod).await.then(|| pod.to_owned())
    })
    .await
}

/// Only a controller manager fills in these statuses.
async fn the_control_plane_accepts_the_budget_and_the_policies(host: &Api) {
    let allows_one = |budget: &Value| budget["status"]["disruptionsAllowed"] == 1;
    host.wait_for("PodDisruptionBudget", NAMESPACE, "confed", allows_one).await;

    let policies = host.names("ValidatingAdmissionPolicy", "").await;
    assert!(!policies.is_empty());
    for name in policies {
        let checked = |policy: &Value| policy["status"]["typeChecking"].is_object();
        let policy = host.wait_for("ValidatingAdmissionPolicy", "", &name, checked).await;
        assert_eq!(policy["status"]["typeChecking"], json!({}), "{name}");
    }
}

async fn the_upgrade_is_in_force(host: &Api) {
    host.wait_for("Lease", NAMESPACE, "confed", |lease| {
        lease["metadata"]["annotations"]["confed.dev/allowed-kinds"]
            == "ConfigMap,Deployment.apps,Secret"
    })
    .await;
    host.wait_for("ConfigMap", NAMESPACE, "confed-settings-status", |status| {
        status["data"]["active.yaml"] == "limits:\n  qps: 123\n"
    })
    .await;
    for pod in host.list("Pod", NAMESPACE).await {
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{pod}");
    }
    host.wait_ready("Propagation", "shop", "app").await;
}
