//! What a member's own controllers make of confed's writes: pods, claims and finished Jobs.

use std::collections::BTreeMap;

use confed_testbed::{
    Admission, ApiServer, ControllerManager, Fleet, Mark, NAMESPACE, Webhook, condition,
    eventually, eventually_eq, holds_for, propagation, yaml,
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::federation::{
    kinds::{crd, custom},
    setup::*,
};

/// A fleet whose one member runs a controller manager, that member, and a namespace in the host.
async fn controlled(prefix: &str) -> (Fleet, ApiServer, String) {
    static MEMBER: OnceCell<(ApiServer, ControllerManager)> = OnceCell::const_new();
    let member = MEMBER.get_or_init(|| async {
        let server = ApiServer::start().await;
        server.ensure_namespace(NAMESPACE).await;
        let controllers = server.start_controllers().await;
        (server, controllers)
    });
    let fleet = options()
        .members(0)
        .allow_kind("StatefulSet.apps")
        .allow_kind("Job.batch")
        .allow_kind("Database.example.com");
    let (fleet, (member, _)) = tokio::join!(fleet.private(), member);
    fleet.host.register_member("a", &member.kubeconfig(), &json!({})).await;
    let (fleet, namespace) = in_namespace(fleet, prefix).await;
    (fleet, member.clone(), namespace)
}

/// Its claims go when it does.
const DATABASE: &str = "
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  serviceName: db
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: 'db:1'}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

const CLAIMS: &[&str] = &["PersistentVolumeClaim"];
const PODS_AND_CLAIMS: &[&str] = &["Pod", "PersistentVolumeClaim"];

fn database(more: Value) -> Value {
    spec(json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"}]), more)
}

/// The UIDs, by name, of the objects that are not being deleted.
async fn living(member: &ApiServer, namespace: &str, kinds: &[&str]) -> BTreeMap<String, Value> {
    let mut uids = BTreeMap::new();
    for kind in kinds {
        for object in member.list(kind, namespace).await {
            let metadata = &object["metadata"];
            if metadata["deletionTimestamp"].is_null() {
                uids.insert(metadata["name"].to_string(), metadata["uid"].clone());
            }
        }
    }
    uids
}

/// Waits until the StatefulSet owns both pods and both claims, and returns it.
async fn wait_owning(member: &ApiServer, namespace: &str) -> Value {
    let set = member.wait_exists("StatefulSet", namespace, "db").await;
    let owned =
        |object: &Value| object["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"];
    for pod in ["db-0", "db-1"] {
        member.wait_for("Pod", namespace, pod, owned).await;
        member.wait_for("PersistentVolumeClaim", namespace, &format!("data-{pod}"), owned).await;
    }
    set
}

async fn assert_stay(
    member: &ApiServer,
    namespace: &str,
    kinds: &[&str],
    before: &BTreeMap<String, Value>,
) {
    holds_for(&format!("{before:?} to stay"), QUIET, || async {
        let now = living(member, namespace, kinds).await;
        if now == *before { Ok(()) } else { Err(format!("{now:?}")) }
    })
    .await;
}

/// Restarts the operator, and waits until the new process has found `count` copies in sync.
async fn restart(fleet: &Fleet, count: u32) {
    fleet.operator.restart().await;
    eventually_eq("the copies in sync", f64::from(count), || {
        fleet.operator.metric("confed_copies", &[("state", "synced")])
    })
    .await;
}

#[tokio::test]
async fn a_stateful_set_that_cannot_be_updated_stays_or_leaves_pods_and_claims_to_its_successor() {
    let (fleet, member, ns) = controlled("grown").await;
    fleet.host.apply_in(&ns, DATABASE).await;
    fleet.propagate(&ns, "p", database(json!({}))).await;
    let first = wait_owning(&member, &ns).await;
    let before = living(&member, &ns, PODS_AND_CLAIMS).await;

    let size = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
    let patch = json!([{"op": "replace", "path": size, "value": "2Gi"}]);
    let mut grown = database(json!({"overrides": [{"patch": patch}]}));
    declare(&fleet, &ns, grown.clone()).await;
    fleet.host.wait_reason("Propagation", &ns, "p", "Immutable").await;
    assert_stay(&member, &ns, PODS_AND_CLAIMS, &before).await;
    let kept = member.get("StatefulSet", &ns, "db").await;
    assert_eq!(kept["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(kept["spec"], first["spec"]);

    grown["sources"][0]["replace"] = json!(true);
    fleet.propagate(&ns, "p", grown).await;
    let successor = wait_owning(&member, &ns).await;
    assert_ne!(successor["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(successor.pointer(size).unwrap(), "2Gi");
    assert_stay(&member, &ns, PODS_AND_CLAIMS, &before).await;
    eventually("an event that tells of the replacement", || async {
        let events = fleet.host.list("Event", &ns).await;
        events.iter().any(|event| event["reason"] == "ReplaceInCluster")
    })
    .await;
}

#[tokio::test]
async fn a_stateful_set_that_admission_altered_on_creation_is_left_alone_after_a_restart() {
    let (fleet, member, ns) = controlled("classed").await;
    let class = "/spec/volumeClaimTemplates/0/spec/storageClassName";
    // An object has no UID yet while its creation is being admitted.
    let _webhook = Webhook::install(&member, &ns, "statefulsets", move |set| {
        match set["metadata"]["uid"].is_null() {
            true => Admission::Patch(json!([{"op": "add", "path": class, "value": "fast"}])),
            false => Admission::Allow,
        }
    })
    .await;
    let note = |text: &str| json!({"metadata": {"annotations": {"note": text}}});
    fleet.host.apply_in(&ns, DATABASE).await;
    fleet.host.patch("StatefulSet", &ns, "db", note("the source's")).await;
    fleet.propagate(&ns, "p", database(json!({}))).await;
    assert_eq!(wait_owning(&member, &ns).await.pointer(class).unwrap(), "fast");
    let before = living(&member, &ns, PODS_AND_CLAIMS).await;

    let mark = member.mark();
    restart(&fleet, 1).await;
    assert_stay(&member, &ns, PODS_AND_CLAIMS, &before).await;
    member.writes_since(mark).await.in_namespace(&ns).assert_none();
    fleet.host.wait_ready("Propagation", &ns, "p").await;

    // Drift that no operator saw is not taken for admission's work.
    fleet.operator.kill();
    member.patch("StatefulSet", &ns, "db", note("someone's")).await;
    restart(&fleet, 1).await;
    let copy = member.get("StatefulSet", &ns, "db").await;
    assert_eq!(copy["metadata"]["annotations"]["note"], "the source's");
    assert_stay(&member, &ns, PODS_AND_CLAIMS, &before).await;
}

#[tokio::test]
async fn pruning_a_stateful_set_leaves_its_claims() {
    let (fleet, member, ns) = controlled("pruned-set").await;
    fleet.host.apply_in(&ns, DATABASE).await;
    fleet.propagate(&ns, "p", database(pruning())).await;
    wait_owning(&member, &ns).await;
    let before = living(&member, &ns, CLAIMS).await;

    declare(&fleet, &ns, spec(json!([]), pruning())).await;
    member.wait_gone("StatefulSet", &ns, "db").await;
    assert_stay(&member, &ns, CLAIMS, &before).await;
}

#[tokio::test]
async fn pruning_a_custom_resource_leaves_its_dependents_if_a_claim_is_among_them() {
    let (fleet, member, ns) = controlled("pruned-custom").await;
    tokio::join!(fleet.host.apply(crd("Database")), member.apply(crd("Database")));
    eventually("the CRD", || fleet.host.try_create(custom("Database", &ns, v(1)))).await;
    let sources = json!([{"apiVersion": "example.com/v1", "kind": "Database", "name": "one"}]);
    fleet.propagate(&ns, "p", spec(sources, pruning())).await;
    let uid = member.get("Database.example.com", &ns, "one").await["metadata"]["uid"].take();
    let mut set = yaml(DATABASE);
    set["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "example.com/v1", "kind": "Database", "name": "one", "uid": uid}]);
    member.apply_in(&ns, set).await;
    wait_owning(&member, &ns).await;
    let before = living(&member, &ns, PODS_AND_CLAIMS).await;

    let mark = member.mark();
    declare(&fleet, &ns, spec(json!([]), pruning())).await;
    eventually("the delete", || async {
        member.writes_since(mark).await.in_namespace(&ns).len() == 1
    })
    .await;
    // The garbage collector learns of a new kind within 30 s, so the finalizer may be there for a while.
    let copy = member.get_opt("Database.example.com", &ns, "one").await;
    assert!(copy.is_none_or(|copy| copy["metadata"]["finalizers"] == json!(["orphan"])));
    assert_stay(&member, &ns, PODS_AND_CLAIMS, &before).await;
}

/// Plays the kubelet for the Job's pod, which must have this image, and waits for the Job to expire.
async fn finish(member: &ApiServer, namespace: &str, job: &str, image: &str) {
    let selector = format!("batch.kubernetes.io/job-name={job}");
    let pod = eventually(&format!("a pod of {job} with {image}"), || async {
        let mut pods = member.list_labelled("Pod", namespace, &selector).await.into_iter();
        pods.find(|pod| pod["spec"]["containers"][0]["image"] == image)
    })
    .await;
    let status = format!("{}/status", pod["metadata"]["name"].as_str().unwrap());
    member.patch("Pod", namespace, &status, json!({"status": {"phase": "Succeeded"}})).await;
    member.wait_gone("Job", namespace, job).await;
}

/// Each Job, named like its Propagation, was created `runs` times, and that is all that is wanted.
async fn assert_runs(fleet: &Fleet, member: &ApiServer, ns: &str, mark: Mark, runs: usize) {
    for (name, _) in JOBS {
        fleet.host.wait_ready("Propagation", ns, name).await;
    }
    holds_for("no Job to exist, and both Propagations to be Ready", QUIET, || async {
        let propagations = fleet.host.list("Propagation", ns).await;
        member.names("Job", ns).await.is_empty()
            && propagations.iter().all(|it| condition(it, "Ready")["status"] == "True")
    })
    .await;
    let writes = member.writes_since(mark).await.in_namespace(ns).of("jobs");
    for (name, _) in JOBS {
        let created = writes.clone().named(name).matching(|write| write.code == 201);
        assert_eq!(created.len(), runs, "the runs of {name}: {writes:#?}");
    }
}

const JOBS: [(&str, &str); 2] = [("enforced", "Enforce"), ("once", "CreateOnce")];

#[tokio::test]
async fn a_job_that_expires_runs_once_for_each_content_also_across_a_restart() {
    let (fleet, member, ns) = controlled("expiring").await;
    let mark = member.mark();
    let job = |name: &str, image: &str| {
        yaml(&format!(
            "{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}, namespace: {ns}}}, spec: {{
                ttlSecondsAfterFinished: 1,
                template: {{spec: {{restartPolicy: Never, containers: [{{name: a, image: '{image}'}}]}}}}}}}}"
        ))
    };
    for (name, mode) in JOBS {
        fleet.host.create(job(name, "migrate:1")).await;
        let sources = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name}]);
        fleet.host.apply(propagation(&ns, name, spec(sources, json!({"mode": mode})))).await;
        finish(&member, &ns, name, "migrate:1").await;
    }
    assert_runs(&fleet, &member, &ns, mark, 1).await;
    restart(&fleet, 2).await;
    assert_runs(&fleet, &member, &ns, mark, 1).await;

    for (name, _) in JOBS {
        let (path, at_once) =
            (fleet.host.path("Job", &ns, name).await, json!({"propagationPolicy": "Background"}));
        fleet.host.request("DELETE", &path, &at_once).await.unwrap();
        fleet.host.create(job(name, "migrate:2")).await;
        finish(&member, &ns, name, "migrate:2").await;
    }
    assert_runs(&fleet, &member, &ns, mark, 2).await;
}
