//! The operator dies, at the worst moments.

use confed_testbed::{Fault, NAMESPACE, QUIET, eventually, never};

use crate::rollouts::shop::*;

#[tokio::test]
async fn a_leader_that_dies_between_the_write_and_the_restart_is_followed_by_one_that_restarts_then_judges()
 {
    let shop = Shop::private(2).await.with_consumers().await;
    shop.start(judged()).await;
    let (canary, marks) = (shop.fleet.members[0].proxy(), shop.marks());
    canary.inject(Fault::Hang, |request| request.is_write() && request.is_for("deployments"));
    shop.edit("crash").await;
    eventually("the restart to be sent", || async {
        canary.count(|request| request.is_write() && request.is_for("deployments")) > 0
    })
    .await;
    shop.fleet.crash_operator().await;
    canary.heal();
    assert_eq!(
        (shop.values().await, shop.workloads[0].restarts("web").len()),
        (vec!["crash".into(), "v1".into()], 0)
    );

    shop.fleet.operator.restart().await;
    shop.phase("RolledBack", "canary").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["crash", "v1"]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);

    // The verdict outlasts the process too.
    shop.fleet.operator.restart().await;
    shop.keep_holding_for(QUIET, &["v1", "v1"]).await;
    assert_eq!(shop.events("RolledBack").await.len(), 1);
}

#[tokio::test]
async fn a_restart_writes_nothing_and_a_secret_that_changed_with_no_leader_restarts_its_consumers_once()
 {
    let shop = Shop::private(2).await.with_consumers().await;
    shop.rotate("t1").await;
    shop.start(judged()).await;
    shop.keep_holding(&["v1", "v1"]).await;
    shop.fleet.operator.terminate().await;
    let (marks, host_mark) = (shop.marks(), shop.fleet.host.mark());
    shop.fleet.operator.restart().await;
    never("a write", QUIET, || async { !shop.writes(0, &marks).await.is_empty() }).await;
    shop.fleet.host.writes_since(host_mark).await.in_namespace(&shop.namespace).assert_none();
    shop.fleet
        .host
        .writes_since(host_mark)
        .await
        .in_namespace(NAMESPACE)
        .of("secrets")
        .assert_none();

    shop.fleet.crash_operator().await;
    shop.rotate("t2").await;
    shop.fleet.operator.restart().await;
    for member in 0..2 {
        shop.restarted_with(member, &["v1+t2"]).await;
    }
    shop.fleet.crash_operator().await;
    shop.fleet.operator.restart().await;
    shop.keep_holding(&["v1", "v1"]).await;
    assert_eq!(shop.writes(0, &marks).await, ["update secrets token", "patch deployments web"]);
}

#[tokio::test]
async fn a_rollout_resumes_in_its_stage_with_no_second_restart() {
    let shop = Shop::private(2).await.with_consumers().await;
    shop.start(judged()).await;
    shop.workloads[0].halt(true);
    let marks = shop.marks();
    shop.edit("v2").await;
    eventually("the restart", || async { shop.writes(0, &marks).await.len() == 2 }).await;
    shop.fleet.crash_operator().await;
    shop.fleet.operator.restart().await;
    shop.keep_holding(&["v2", "v1"]).await;

    // The next write of the state happens, and its reply is lost.
    shop.fleet
        .host_proxy()
        .inject_times(1, Fault::LoseReply, |it| it.is_write() && it.is_for("secrets"));
    shop.workloads[0].halt(false);
    shop.completes_with("v2").await;
    for member in 0..2 {
        assert_eq!(
            shop.writes(member, &marks).await,
            ["update configmaps app", "patch deployments web"]
        );
    }
}

#[tokio::test]
async fn no_member_gets_a_revision_before_its_checkpoint_and_its_consumers_are_stored() {
    let shop = Shop::private(1).await.with_consumers().await;
    shop.start(judged()).await;
    let host = shop.fleet.host_proxy();
    host.inject(Fault::Status(403), |it| it.is_for("secrets") && it.method == "POST");
    shop.edit("v2").await;
    shop.problem("CheckpointFailed").await;
    shop.rotate("t1").await;
    shop.restarted_with(0, &["v1+t1"]).await;

    host.heal();
    host.inject(Fault::Status(500), |it| it.is_for("secrets") && it.method == "PUT");
    shop.rotate("t2").await;
    shop.problem("RolloutStateUnusable").await;
    shop.token_arrives(0, "t2").await;
    assert_eq!(shop.values().await, ["v1"]);

    host.heal();
    shop.completes_with("v2").await;
    assert_eq!(shop.workloads[0].restarts("web").last().unwrap(), "v2+t2");
}
