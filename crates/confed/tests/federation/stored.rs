//! What earlier releases stored still loads, and means what it did. See tests/fixtures/README.md.

use std::path::{Path, PathBuf};

use confed_api::{ClusterPropagation, MemberCluster, Propagation};
use confed_testbed::{
    Api, Host, Manifest, NAMESPACE, Operator, eventually_eq, secret, secret_value,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::federation::setup::QUIET;

/// The federation and the namespace of the captured installations.
const STORED: &str = "stored";

/// The copies outside any rollout.
const COPIES: [(&str, &str); 3] =
    [("ConfigMap", "app"), ("Secret", "login"), ("Deployment", "web")];

/// A folder for each release.
fn releases() -> Vec<PathBuf> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap();
    let mut folders: Vec<_> = fixtures.map(|entry| entry.unwrap().path()).collect();
    folders.retain(|folder| folder.join("resources.yaml").exists());
    assert!(!folders.is_empty());
    folders
}

fn address(object: &Value) -> [&str; 3] {
    let metadata = &object["metadata"];
    [&object["kind"], &metadata["namespace"], &metadata["name"]].map(|v| v.as_str().unwrap_or(""))
}

/// Stores the object with its status and its field managers, which a create alone would replace.
async fn restore(cluster: &Api, object: &Value) -> Value {
    let [kind, namespace, name] = address(object);
    if !namespace.is_empty() {
        cluster.ensure_namespace(namespace).await;
    }
    let mut stored = cluster.create(object).await;
    if let Some(status) = object.get("status") {
        let patch = json!({"status": status});
        stored = cluster.patch(kind, namespace, &format!("{name}/status"), patch).await;
    }
    if let Some(managers) = object["metadata"].get("managedFields") {
        let patch = json!({"metadata": {"managedFields": managers}});
        stored = cluster.patch(kind, namespace, name, patch).await;
        assert_eq!(stored["metadata"]["managedFields"], *managers);
    }
    stored
}

/// Later releases may add fields with defaults, but may not drop or change one.
#[track_caller]
fn assert_keeps(loaded: &Value, fixture: &Value, path: &str) {
    match fixture {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| assert_keeps(&loaded[key], value, &format!("{path}.{key}"))),
        Value::Array(items) if loaded.as_array().is_some_and(|l| l.len() == items.len()) => {
            (0..).zip(items).for_each(|(n, item)| assert_keeps(&loaded[n], item, path));
        }
        _ => assert_eq!(loaded, fixture, "{path}"),
    }
}

#[tokio::test]
async fn stored_resources_keep_every_field_in_the_server_and_in_confed() {
    for release in releases() {
        let host = Host::take().await;
        for fixture in release.join("resources.yaml").objects() {
            let (stored, [kind, ..]) = (restore(&host, &fixture).await, address(&fixture));
            assert_keeps(&stored, &fixture, kind);
            let decoded = match kind {
                "MemberCluster" => json!(serde_json::from_value::<MemberCluster>(stored).unwrap()),
                "Propagation" => json!(serde_json::from_value::<Propagation>(stored).unwrap()),
                _ => json!(serde_json::from_value::<ClusterPropagation>(stored).unwrap()),
            };
            assert_keeps(&decoded, &fixture, kind);
        }
    }
}

#[tokio::test]
async fn a_stored_installation_is_in_sync_without_a_write_to_a_member_and_its_copies_still_follow()
{
    for release in releases() {
        let (host, member) = tokio::join!(Host::take(), Host::take());
        install(&release, &host, &member).await;
        let marks = (host.mark(), member.mark());
        let settings = || host.get("ConfigMap", NAMESPACE, "confed-settings-status");
        let stored_settings = settings().await["data"].take();

        let operator = Operator::options(env!("CARGO_BIN_EXE_confed"), &host.kubeconfig(), STORED);
        let operator = operator.allow_kind("Deployment.apps").start().await;
        operator.wait_leading().await;
        let synced = || operator.metric("confed_copies", &[("state", "synced")]);
        eventually_eq("the copies in sync", COPIES.len() as f64 + 1.0, synced).await;
        assert_eq!(operator.metric("confed_member_claimed", &[]).await, 1.0);
        sleep(QUIET).await;
        member.writes_since(marks.1).await.assert_none();
        // The Propagation with a Deployment gains its health, and nothing else changes.
        let writes = host.writes_since(marks.0).await.matching(|write| write.name != "confed");
        let statuses = host.list("Propagation", STORED).await;
        let with_health = statuses.iter().filter(|it| it["status"]["healthCounts"].is_object());
        assert_eq!((writes.summary().len(), with_health.count()), (1, 1), "{:?}", writes.summary());
        writes.except("propagations/status").assert_none();
        let [active, good] = ["active", "lastKnownGood"].map(|key| stored_settings[key].as_str());
        let versions = [("active", active.unwrap()), ("last_known_good", good.unwrap())];
        assert_eq!(operator.metric("confed_settings_info", &versions).await, 1.0);

        // Only the stored marks and field managers tell what is confed's to remove.
        let removal = json!({"metadata": {"labels": {"from-source": null}}});
        for (kind, name) in COPIES {
            let before = member.get(kind, STORED, name).await;
            assert_eq!(before["metadata"]["labels"]["from-source"], "yes");
            host.patch(kind, STORED, name, removal.clone()).await;
            let followed = |copy: &Value| copy["metadata"]["labels"]["from-source"].is_null();
            let after = member.wait_for(kind, STORED, name, followed).await;
            assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
            assert_eq!(after["metadata"]["labels"]["from-member"], "yes");
        }
        let login = member.get("Secret", STORED, "login").await;
        assert_eq!(secret_value(&login, "password").unwrap(), "not-a-real-password");

        // Only its stored checkpoint has what `flags` was before its last rollout.
        let staged = host.get("Propagation", STORED, "staged").await;
        let earlier = &staged["status"]["rollout"]["history"][1]["revision"];
        let pin = json!({"spec": {"rollout": {"pinnedRevision": earlier}}});
        host.patch("Propagation", STORED, "staged", pin).await;
        member.wait_data(STORED, "flags", json!({"v": "first"})).await;
    }
}

/// Puts a captured installation on new servers, filling in what is theirs.
async fn install(release: &Path, host: &Api, member: &Api) {
    let id = async |cluster: &Api| {
        cluster.get("Namespace", "", "kube-system").await["metadata"]["uid"].take()
    };
    let version =
        member.request("GET", "/version", &Value::Null).await.unwrap()["gitVersion"].take();
    let facts =
        [("HOST_ID", id(host).await), ("MEMBER_ID", id(member).await), ("MEMBER_VERSION", version)];
    for (cluster, file) in [(host, "host.yaml"), (member, "member.yaml")] {
        let text = std::fs::read_to_string(release.join(file)).unwrap();
        let text = facts
            .iter()
            .fold(text, |text, (name, fact)| text.replace(name, fact.as_str().unwrap()));
        let mut uid = String::new();
        for object in text.objects() {
            let object = object.to_string().replace("PROPAGATION_UID", &uid);
            let stored = restore(cluster, &serde_json::from_str(&object).unwrap()).await;
            if stored["kind"] == "Propagation" {
                uid = stored["metadata"]["uid"].as_str().unwrap().into();
            }
        }
    }
    host.apply(secret(NAMESPACE, "eu-1", json!({"kubeconfig": member.kubeconfig().text()}))).await;
}
