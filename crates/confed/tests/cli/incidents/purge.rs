//! `confed unjoin --purge`, and the guards that it shares with `confed prune`.

use std::{fs, io::Write, process::Stdio};

use confed_testbed::{NAMESPACE, config_map, eventually, scratch_file};
use serde_json::{Value, json};

use super::{assert_output, everywhere, options, run, words};

#[tokio::test]
async fn only_a_member_that_this_host_may_write_to_is_pruned_or_purged() {
    let (ns, fleet) = ("purge", options().allow_kind("PersistentVolumeClaim").private().await);
    let [suspended, claimed, free] = &fleet.members[..] else { panic!("three members") };
    fleet.host.ensure_namespace(ns).await;
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": ns, "name": "disk"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    fleet
        .host
        .apply(json!([config_map(ns, "app", json!({})), config_map(ns, "old", json!({})), volume]))
        .await;
    fleet.propagate(ns, "web", everywhere("app")).await;
    let mut spec = everywhere("old");
    spec["sources"]
        .as_array_mut()
        .unwrap()
        .push(json!({"kind": "PersistentVolumeClaim", "name": "disk"}));
    fleet.propagate(ns, "old", spec).await;
    fleet.host.delete("Propagation", ns, "old").await;
    fleet.host.patch("MemberCluster", "", "eu-1", json!({"spec": {"suspend": true}})).await;
    let claim = format!("confed-claim-{}", fleet.federation);
    claimed
        .patch("Lease", NAMESPACE, &claim, json!({"spec": {"holderIdentity": "another-host"}}))
        .await;

    assert_output!("prune_guards", run(&fleet, "prune --yes").await);
    assert_output!("purge_suspended", run(&fleet, "unjoin eu-1 --purge --yes").await);
    assert_output!("purge_claimed", run(&fleet, "unjoin eu-2 --purge --yes").await);
    for member in [suspended, claimed] {
        assert_eq!(member.names("ConfigMap", ns).await, ["app", "old"]);
    }
    let is_deleted =
        |it: Option<Value>| it.is_none_or(|it| it["metadata"]["deletionTimestamp"].is_string());
    assert!(!is_deleted(free.get_opt("PersistentVolumeClaim", ns, "disk").await));

    // Under a second name, and with other labels, every copy in the cluster would look unwanted.
    fleet.host.register_member("twin", &free.credentials(), &json!({})).await;
    let spec = json!({"spec": {"placement": {"selector": {"matchLabels": {"region": "us"}}}}});
    fleet.host.patch("Propagation", ns, "web", spec).await;
    let twin = run(&fleet, "prune --unwanted --yes --member twin").await;
    assert!(twin.code == 2 && twin.stderr.contains("same cluster as the member us-1"), "{twin:?}");
    fleet.host.delete("MemberCluster", "", "twin").await;

    free.apply(config_map(ns, "theirs", json!({}))).await;
    assert_output!("purge_dry_run", run(&fleet, "unjoin us-1 --purge --dry-run").await);
    assert_eq!(fleet.host.get("MemberCluster", "", "us-1").await["spec"]["suspend"], false);
    assert_output!("purge", run(&fleet, "unjoin us-1 --purge --yes --include-protected").await);
    assert_eq!(free.names("ConfigMap", ns).await, ["theirs"]);
    assert!(is_deleted(free.get_opt("PersistentVolumeClaim", ns, "disk").await));
    assert_eq!(fleet.host.names("MemberCluster", "").await, ["eu-1", "eu-2"]);
}

#[tokio::test]
async fn a_member_that_another_host_claims_while_the_question_is_open_is_not_purged() {
    let (ns, fleet) = ("purge-race", options().private().await);
    fleet.host.ensure_namespace(ns).await;
    fleet.host.apply(config_map(ns, "app", json!({}))).await;
    fleet.propagate(ns, "web", everywhere("app")).await;

    let listed = scratch_file("listed", "");
    let mut command = fleet.cli.command(&words("unjoin eu-1 --purge"));
    command.stdin(Stdio::piped()).stdout(fs::File::create(&listed).unwrap()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    eventually("the list", || async { fs::read_to_string(&listed).unwrap().contains(ns) }).await;
    let (member, claim) = (&fleet.members[0], format!("confed-claim-{}", fleet.federation));
    member.patch("Lease", NAMESPACE, &claim, json!({"spec": {"holderIdentity": "another"}})).await;
    child.stdin.take().unwrap().write_all(b"yes\n").unwrap();

    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("no longer holds"), "{output:?}");
    assert!(member.exists("ConfigMap", ns, "app").await);
}
