//! The admission policies, and the roles for people.

use confed_testbed::{Api, ApiError, ApiServer, eventually, propagation, unique};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::install::helm::HELM_4;

const WRITE: [&str; 3] = ["get", "create", "update"];
const ALL: [&str; 5] = ["get", "create", "update", "list", "delete"];
const MANY_KINDS: usize = 10;

/// A host with the chart, once each of its policies is in force.
async fn host() -> &'static ApiServer {
    static HOST: OnceCell<ApiServer> = OnceCell::const_new();
    HOST.get_or_init(|| async {
        let host = ApiServer::options().without_audit().start().await;
        let mut kinds: Vec<_> = (0..MANY_KINDS).map(|n| format!("Kind{n}.example.com")).collect();
        kinds.push("Deployment.apps".into());
        HELM_4.deploy(&host, &json!({"allowedKinds": kinds})).await;
        // Helm creates bindings last and in the order of their names, so this is the last one.
        let nobody = Tenant::with_rules(&host, json!([])).await;
        eventually("the policies to be in force", || async {
            let refusal = nobody.create(json!({"sources": [named("Secret")]})).await.err();
            refusal.filter(|error| error.message.contains("confed-rights-secret"))
        })
        .await;
        host
    })
    .await
}

/// Someone with the role `confed:tenant`, and some rights of their own, in a namespace of their own.
struct Tenant {
    api: Api,
    namespace: String,
}

impl Tenant {
    /// `rights` are resources, as `resource.group`, with their verbs.
    async fn new(rights: &[(&str, &[&str])]) -> Self {
        let rule = |&(resource, verbs): &(&str, &[&str])| {
            let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
            json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
        };
        Self::with_rules(host().await, rights.iter().map(rule).collect()).await
    }

    async fn with_rules(host: &Api, mut rules: Value) -> Self {
        let namespace = host.namespace("tenant").await;
        let token = host.service_account_token(&namespace, "ann", 3600).await;
        let tenant = Self { api: Api::new(host.kubeconfig().with_token(&token)), namespace };
        let marker = json!({"apiGroups": [""], "resources": ["limitranges"], "verbs": ["list"]});
        rules.as_array_mut().unwrap().push(marker);
        host.apply(rbac("Role", &tenant.namespace, "own", json!({"rules": rules}))).await;
        tenant.bind(host, &tenant.namespace, "ClusterRole", "confed:tenant").await;
        tenant.bind(host, &tenant.namespace, "Role", "own").await;
        let path = format!("/api/v1/namespaces/{}/limitranges", tenant.namespace);
        eventually("the rights", || tenant.api.send("GET", &path, &[], "")).await;
        tenant
    }

    async fn bind(&self, host: &Api, namespace: &str, kind: &str, role: &str) {
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": "ann"}],
        });
        host.apply(rbac("RoleBinding", namespace, &unique("binding"), binding)).await;
    }

    async fn create(&self, spec: Value) -> Result<Value, ApiError> {
        self.create_in(&self.namespace, spec).await
    }

    async fn create_in(&self, namespace: &str, spec: Value) -> Result<Value, ApiError> {
        let path = format!("/apis/confed.dev/v1alpha1/namespaces/{namespace}/propagations");
        self.api.request("POST", &path, &placed(namespace, &unique("p"), spec)).await
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<Value, ApiError> {
        self.api.try_patch("Propagation", &self.namespace, name, patch).await
    }
}

fn rbac(kind: &str, namespace: &str, name: &str, mut object: Value) -> Value {
    object["apiVersion"] = "rbac.authorization.k8s.io/v1".into();
    object["kind"] = kind.into();
    object["metadata"] = json!({"namespace": namespace, "name": name});
    object
}

fn placed(namespace: &str, name: &str, mut spec: Value) -> Value {
    spec["placement"] = json!({"selector": {}});
    propagation(namespace, name, spec)
}

fn named(kind: &str) -> Value {
    json!({"kind": kind, "name": "app"})
}

fn deployment(with_dependencies: bool) -> Value {
    let mut source = named("Deployment");
    source["apiVersion"] = "apps/v1".into();
    source["withDependencies"] = with_dependencies.into();
    source
}

#[track_caller]
fn refused(result: Result<Value, ApiError>, because: &str) {
    let error = result.expect_err(because);
    assert!(error.code == 403 && error.message.contains(because), "not {because:?}: {error}");
}

#[tokio::test]
async fn each_verb_is_needed_and_together_they_suffice() {
    let spec = json!({"sources": [{"kind": "Secret", "selector": {}}], "prune": true});
    for missing in ALL {
        let others: Vec<_> = ALL.into_iter().filter(|verb| *verb != missing).collect();
        let tenant = Tenant::new(&[("secrets", &others), ("configmaps", &ALL)]).await;
        let because = format!("right to {missing} secrets in the namespace {}", tenant.namespace);
        refused(tenant.create(spec.clone()).await, &because);
    }
    Tenant::new(&[("secrets", &ALL)]).await.create(spec).await.unwrap();
}

#[tokio::test]
async fn a_named_source_needs_no_list_and_no_right_on_other_kinds() {
    let tenant = Tenant::new(&[("configmaps", &WRITE)]).await;
    tenant.create(json!({"sources": [named("ConfigMap")]})).await.unwrap();
    let both = json!({"sources": [named("ConfigMap"), named("Secret")]});
    refused(tenant.create(both).await, "right to get secrets");
    refused(tenant.create(json!({"sources": [deployment(false)]})).await, "get deployments.apps");
}

#[tokio::test]
async fn rights_in_another_namespace_do_not_count() {
    let tenant = Tenant::new(&[("secrets", &ALL)]).await;
    let other = host().await.namespace("other").await;
    tenant.bind(host().await, &other, "ClusterRole", "confed:tenant").await;
    let path = format!("/apis/confed.dev/v1alpha1/namespaces/{other}/propagations");
    eventually("the role", || tenant.api.send("GET", &path, &[], "")).await;
    let attempt = tenant.create_in(&other, json!({"sources": [named("Secret")]})).await;
    refused(attempt, &format!("get secrets in the namespace {other}"));
}

#[tokio::test]
async fn dependencies_need_config_maps_and_secrets() {
    let (deployments, spec) =
        (("deployments.apps", &ALL[..]), json!({"sources": [deployment(true)]}));
    for (has, lacks) in [("configmaps", "get secrets"), ("secrets", "get configmaps")] {
        let tenant = Tenant::new(&[deployments, (has, &ALL)]).await;
        tenant.create(json!({"sources": [deployment(false)]})).await.unwrap();
        refused(tenant.create(spec.clone()).await, lacks);
    }
    let tenant = Tenant::new(&[deployments, ("configmaps", &ALL), ("secrets", &WRITE)]).await;
    tenant.create(spec).await.unwrap();
    let pruning = json!({"sources": [deployment(true)], "prune": true});
    refused(tenant.create(pruning).await, "prune needs the right to delete secrets");
}

#[tokio::test]
async fn a_bundle_needs_the_rights_to_the_kinds_in_it_and_is_itself_only_read() {
    let spec = |kind, unpack| json!({"sources": [{"kind": kind, "name": "b", "unpack": unpack}]});
    let of = |kind: &str| json!({"kinds": ["Deployment.apps", kind]});
    let tenant = Tenant::new(&[("configmaps", &["get"]), ("deployments.apps", &WRITE)]).await;
    let mut allowed = spec("ConfigMap", of("Deployment.apps"));
    tenant.create(allowed.clone()).await.unwrap();
    allowed["prune"] = true.into();
    refused(tenant.create(allowed).await, "right to delete deployments.apps");
    refused(tenant.create(spec("ConfigMap", of("ConfigMap"))).await, "right to create configmaps");
    refused(tenant.create(spec("ConfigMap", of("Kind1.example.com"))).await, "get kind1s");
    refused(tenant.create(spec("Secret", of("Deployment.apps"))).await, "right to get secrets");
    refused(tenant.create(spec("ConfigMap", of("Pod"))).await, "Pod is not an allowed kind");
    for unpack in [json!({}), of("Secret."), of("Role.rbac.authorization.k8s.io")] {
        assert_eq!(tenant.create(spec("ConfigMap", unpack)).await.unwrap_err().code, 422);
    }
}

#[tokio::test]
async fn replacing_needs_the_right_to_delete() {
    let mut source = deployment(false);
    source["replace"] = true.into();
    let spec = json!({"sources": [source]});
    let weak = Tenant::new(&[("deployments.apps", &WRITE)]).await;
    refused(weak.create(spec.clone()).await, "replace needs the right to delete deployments.apps");
    Tenant::new(&[("deployments.apps", &ALL)]).await.create(spec).await.unwrap();
}

#[tokio::test]
async fn overwriting_needs_a_verb_of_its_own() {
    let tenant = Tenant::new(&[("configmaps", &ALL)]).await;
    let spec = |on_conflict| json!({"sources": [named("ConfigMap")], "onConflict": on_conflict});
    tenant.create(spec("Adopt")).await.unwrap();
    refused(tenant.create(spec("Overwrite")).await, "confed:overwriter");
    tenant.bind(host().await, &tenant.namespace, "ClusterRole", "confed:overwriter").await;
    eventually("the verb to count", || tenant.create(spec("Overwrite"))).await;
}

#[tokio::test]
async fn deleting_a_propagation_needs_the_right_to_delete_its_kinds() {
    let host = host().await;
    let all = |tenant: &Tenant| {
        format!("/apis/confed.dev/v1alpha1/namespaces/{}/propagations", tenant.namespace)
    };
    let options = json!({});
    let weak = Tenant::new(&[("configmaps", &ALL), ("secrets", &WRITE)]).await;
    for (name, kind) in [("maps", "ConfigMap"), ("keys", "Secret")] {
        host.create(placed(&weak.namespace, name, json!({"sources": [named(kind)]}))).await;
    }
    weak.api.request("DELETE", &format!("{}/maps", all(&weak)), &options).await.unwrap();
    let attempt = weak.api.request("DELETE", &format!("{}/keys", all(&weak)), &options).await;
    refused(attempt, "deleting this Propagation needs the right to delete secrets");

    // The controllers that clean up have these verbs on everything, and cannot create.
    for (role, suffix) in [("generic-garbage-collector", "/keys"), ("namespace-controller", "")] {
        let controller = Tenant::new(&[]).await;
        let (namespace, spec) = (&controller.namespace, json!({"sources": [named("Secret")]}));
        host.create(placed(namespace, "keys", spec)).await;
        let path = all(&controller) + suffix;
        assert_eq!(controller.api.request("DELETE", &path, &options).await.unwrap_err().code, 403);
        controller.bind(host, namespace, "ClusterRole", &format!("system:controller:{role}")).await;
        eventually("the delete", || controller.api.request("DELETE", &path, &options)).await;
        assert!(!host.exists("Propagation", namespace, "keys").await);
    }
}

#[tokio::test]
async fn restarting_workloads_needs_the_right_to_patch_each_kind_of_them() {
    let workloads = ["deployments.apps", "statefulsets.apps", "daemonsets.apps"];
    let spec = json!({"sources": [named("ConfigMap")], "rollout": {"restartWorkloads": true}});
    let without = async |missing: &str| {
        let others = workloads.into_iter().filter(|it| *it != missing);
        let mut rights: Vec<_> = others.map(|it| (it, &["patch"][..])).collect();
        rights.push(("configmaps", &WRITE));
        Tenant::new(&rights).await.create(spec.clone()).await
    };
    for missing in workloads {
        refused(without(missing).await, &format!("right to patch {missing}"));
    }
    without("").await.unwrap();
}

#[tokio::test]
async fn a_kind_that_is_not_allowed_is_refused_with_the_remedy_even_to_an_administrator() {
    for (namespace, mut source) in [("default", named("Service")), ("", named("Service"))] {
        if namespace.is_empty() {
            source["namespace"] = "default".into();
        }
        let attempt = host().await.try_create(placed(namespace, "p", json!({"sources": [source]})));
        let remedy = "Service is not an allowed kind. An administrator allows it by adding it to \
            allowedKinds";
        refused(attempt.await, remedy);
    }
}

#[tokio::test]
async fn no_spelling_of_a_kind_escapes_its_check() {
    let tenant = Tenant::new(&[("configmaps", &ALL)]).await;
    let attempt = async |api_version: &str, kind: &str| {
        let source = json!({"apiVersion": api_version, "kind": kind, "name": "app"});
        tenant.create(json!({"sources": [named("ConfigMap"), source]})).await
    };
    for (api_version, kind, because) in [
        ("v1", "Secret", "get secrets"),
        ("v2", "Secret", "get secrets"),
        ("apps", "Secret", "get secrets"),
        ("apps/v1beta2", "Deployment", "get deployments.apps"),
        ("core/v1", "Secret", "Secret.core is not an allowed kind"),
        ("v1", "SECRET", "SECRET is not an allowed kind"),
        ("v1", "Secrets", "Secrets is not an allowed kind"),
        ("v1", "Deployment", "Deployment is not an allowed kind"),
        ("apps./v1", "Deployment", "Deployment.apps. is not an allowed kind"),
    ] {
        refused(attempt(api_version, kind).await, because);
    }
    for (api_version, kind) in [
        ("", "Secret"),
        ("/v1", "Secret"),
        ("v1", "secrets"),
        ("v1", "Secret "),
        ("v1", "Deployment.apps"),
        ("Apps/v1", "Deployment"),
        ("apps/v1/", "Deployment"),
    ] {
        let error = attempt(api_version, kind).await.unwrap_err();
        assert_eq!(error.code, 422, "the schema should refuse {api_version} {kind}: {error}");
    }
}

#[tokio::test]
async fn an_update_is_checked_when_it_changes_what_confed_does() {
    let (host, tenant) = (host().await, Tenant::new(&[("configmaps", &ALL)]).await);
    let mut theirs = placed(&tenant.namespace, "theirs", json!({"sources": [named("Secret")]}));
    theirs["metadata"]["annotations"] = json!({"confed.dev/paused": "true"});
    host.create(theirs).await;
    host.create(placed(&tenant.namespace, "bare", json!({"sources": [named("Secret")]}))).await;

    let annotations = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    for (name, patch) in [
        ("theirs", json!({"spec": {"placement": {"members": ["mine"]}}})),
        ("theirs", json!({"spec": {"sources": [named("ConfigMap")], "prune": true}})),
        ("theirs", annotations(json!({"confed.dev/approve": "r1"}))),
        ("theirs", annotations(json!({"confed.dev/paused": "false"}))),
        ("theirs", annotations(Value::Null)),
        ("bare", annotations(json!({"confed.dev/paused": ""}))),
    ] {
        refused(tenant.patch(name, patch).await, "right to get secrets");
    }
    for name in ["theirs", "bare"] {
        tenant.patch(name, json!({"metadata": {"labels": {"team": "shop"}}})).await.unwrap();
        tenant.patch(name, annotations(json!({"example.com/note": "hello"}))).await.unwrap();
    }

    let own = tenant.create(json!({"sources": [named("ConfigMap")]})).await.unwrap();
    let own = own["metadata"]["name"].as_str().unwrap();
    tenant.patch(own, annotations(json!({"confed.dev/paused": "true"}))).await.unwrap();
    refused(
        tenant.patch(own, json!({"spec": {"sources": [named("Secret")]}})).await,
        "get secrets",
    );
}

#[tokio::test]
async fn a_kind_that_has_left_the_spec_counts_for_pruning_and_rollouts_while_it_is_on_record() {
    let (host, tenant) = (host().await, Tenant::new(&[("configmaps", &ALL)]).await);
    let (namespace, sources) = (&tenant.namespace, json!([named("ConfigMap")]));
    host.create(placed(namespace, "plain", json!({"sources": sources}))).await;
    host.create(placed(namespace, "staged", json!({"sources": sources, "rollout": {}}))).await;
    let record = async |kinds: &[&str]| {
        for name in ["plain/status", "staged/status"] {
            host.patch("Propagation", namespace, name, json!({"status": {"kinds": kinds}})).await;
        }
    };
    let attempts = [
        ("plain", json!({"spec": {"prune": true}}), "right to delete secrets"),
        ("staged", json!({"spec": {"rollout": {"pinnedRevision": "r1"}}}), "right to get secrets"),
        (
            "staged",
            json!({"metadata": {"annotations": {"confed.dev/order": "undo r2 r1 now"}}}),
            "still has copies or revisions of that kind",
        ),
    ];
    record(&["ConfigMap", "Secret"]).await;
    for (name, patch, because) in &attempts {
        refused(tenant.patch(name, patch.clone()).await, because);
    }
    tenant.patch("plain", json!({"spec": {"suspend": true}})).await.unwrap();
    let check = json!({"metadata": {"annotations": {"check.confed.dev/requested": "now"}}});
    tenant.patch("staged", check).await.unwrap();
    record(&["ConfigMap"]).await;
    for (name, patch, _) in attempts {
        tenant.patch(name, patch).await.unwrap();
    }
}

#[tokio::test]
async fn the_largest_propagation_stays_within_the_cost_limits() {
    let source = |n: usize| {
        let kind = format!("Kind{}", n % MANY_KINDS);
        let selector = json!({"matchLabels": {"n": n.to_string()}});
        json!({"apiVersion": "example.com/v1", "kind": kind, "selector": selector, "withDependencies": true})
    };
    let sources: Vec<_> = (0..256).map(source).collect();
    let spec = json!({"sources": sources, "prune": true, "onConflict": "Overwrite"});
    let host = host().await;
    host.create(placed("default", "large", spec)).await;
    host.patch("Propagation", "default", "large", json!({"spec": {"suspend": true}})).await;
}

#[tokio::test]
async fn a_tenant_cannot_write_status_members_or_cluster_propagations() {
    let tenant = Tenant::new(&[("configmaps", &ALL)]).await;
    let own = tenant.create(json!({"sources": [named("ConfigMap")]})).await.unwrap();
    let status = format!("{}/status", own["metadata"]["name"].as_str().unwrap());
    refused(tenant.patch(&status, json!({"status": {}})).await, "propagations/status");
    for resource in ["memberclusters", "clusterpropagations"] {
        let path = format!("/apis/confed.dev/v1alpha1/{resource}");
        refused(tenant.api.request("POST", &path, &json!({})).await, "cannot create");
    }
}

#[tokio::test]
async fn the_roles_for_people_are_bound_to_nobody() {
    let objects = HELM_4.render(&json!({})).await;
    let bound: Vec<_> = objects.iter().filter_map(|it| it["roleRef"]["name"].as_str()).collect();
    assert_eq!(bound, ["confed:operator"; 2]);
    for role in objects.iter().filter(|it| it["kind"] == "ClusterRole") {
        assert!(!role["metadata"]["labels"].to_string().contains("aggregate-to"), "{role}");
    }
}
