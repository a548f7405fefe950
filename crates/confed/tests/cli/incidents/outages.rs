//! The commands while the operator or a member is down.

use confed_testbed::{Fault, config_map, propagation};
use serde_json::json;

use super::{assert_output, edit, everywhere, options, run, words};

#[tokio::test]
async fn commands_work_without_the_operator_and_a_dead_member_is_unknown() {
    let (ns, fleet) = ("outage", options().proxied().private().await);
    fleet.host.ensure_namespace(ns).await;
    fleet
        .host
        .apply(json!([
            config_map(ns, "app", json!({"colour": "red"})),
            config_map(ns, "old", json!({}))
        ]))
        .await;
    fleet.propagate(ns, "web", everywhere("app")).await;
    let sources = json!([{"kind": "ConfigMap", "namespace": ns, "name": "old"}]);
    let eu = json!({"selector": {"matchLabels": {"region": "eu"}}});
    fleet.propagate("", "base", json!({"sources": sources, "placement": eu, "prune": true})).await;
    assert_output!("status_fleet", run(&fleet, "status --check").await);

    let mut moved = fleet.host.get("MemberCluster", "", "eu-2").await;
    moved["metadata"]["labels"]["region"] = "us".into();
    assert_output!(
        "diff_file_member",
        fleet.cli.run_with_input(&words("diff -f -"), &moved.to_string()).await
    );

    fleet.crash_operator().await;
    edit(&fleet.members[0], ns, "app", json!({"colour": "green"})).await;
    fleet.host.delete("ClusterPropagation", "", "base").await;
    assert_eq!(run(&fleet, "status --check").await.code, 1);
    assert_output!("diff_without_operator", run(&fleet, "diff").await);

    // Each of these waits out the default deadline, so they run together.
    fleet.members[1].proxy().inject(Fault::Hang, |_| true);
    let (status, diff, explain, prune, purge) = tokio::join!(
        run(&fleet, "status web -n outage"),
        run(&fleet, "diff web -n outage"),
        run(&fleet, "explain cm/app -n outage -m eu-1,eu-2"),
        run(&fleet, "prune --dry-run"),
        run(&fleet, "unjoin eu-2 --purge --yes"),
    );
    assert_output!("status_dead_member", status);
    assert_output!("diff_dead_member", diff);
    assert_output!("explain_dead_member", explain);
    assert_output!("prune_dead_member", prune);
    assert_output!("purge_dead_member", purge);

    fleet.members[1].proxy().heal();
    fleet.members[1]
        .proxy()
        .inject(Fault::Status(403), |it| it.is_list() && it.is_for("configmaps"));
    assert_output!("diff_refused_list", run(&fleet, "diff -m eu-2").await);
    assert_eq!(run(&fleet, "prune --yes").await.code, 2);
    assert!(!fleet.members[0].exists("ConfigMap", ns, "old").await);
    assert!(fleet.members[1].exists("ConfigMap", ns, "old").await);

    // With no operator, a rollout has no state, and so nothing is known of its copies.
    let mut spec = everywhere("old");
    (spec["rollout"], spec["prune"]) = (json!({}), true.into());
    fleet.host.apply(propagation(ns, "web", spec)).await;
    let diff = run(&fleet, "diff web -n outage -m eu-1").await;
    assert!(diff.code == 2 && diff.stderr.contains("has not started its rollout"), "{diff:?}");
    run(&fleet, "prune --unwanted --yes -m eu-1").await.success();
    assert!(fleet.members[0].exists("ConfigMap", ns, "app").await);
}
