//! Starting again when all is in sync.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use confed_testbed::{Metrics, Operator, PATIENCE};

use super::AFTERMATH;
use crate::bench::Sizes;
use crate::bench::floor::list_all;
use crate::bench::lab::Lab;
use crate::bench::report::Figure;
use crate::bench::trial::{Side, Trial};
use crate::bench::usage::Writes;

pub(super) async fn in_sync(lab: &mut Lab) -> Result<Vec<Figure>> {
    let Sizes { members, objects, .. } = lab.sizes;
    let mut trial = Trial::start(lab, Side::Confed, members, objects).await?;
    trial.bulk().await?;
    trial.finish().await?;
    let operator = trial.operator()?.clone();
    operator.terminate().await.success();

    let clusters = [&[trial.stage.host.kubeconfig()], &trial.stage.routes[..]].concat();
    let start = Instant::now();
    list_all(&clusters).await?;
    let listing = start.elapsed().as_secs_f64();

    for member in &trial.stage.servers {
        // A young server may not have made this yet, and its own write would be counted.
        member.wait_exists("Service", "default", "kubernetes").await;
    }
    let before = Writes::to(&trial.stage.servers).await?;
    trial.settle().await?;
    let start = Instant::now();
    operator.spawn();
    while !leads(&operator).await {
        ensure!(start.elapsed() < PATIENCE, "not ready: {}", operator.process().tail());
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let ready = start.elapsed().as_secs_f64();
    tokio::time::sleep(AFTERMATH).await;
    trial.finish().await?;
    let writes = Writes::to(&trial.stage.servers).await?.since(&before);
    eprintln!("the members saw {writes:?}");

    // Being ready does not show that the members have been listed. Delivering an edit does.
    operator.terminate().await.success();
    let (_, _, copies) = trial.send_edit().await?;
    trial.settle().await?;
    let start = Instant::now();
    operator.spawn();
    let delivered = (trial.wait(copies).await? - start).as_secs_f64();

    let timed =
        |title, seconds| Figure::new(title, seconds, "s").against("listing", listing).at_most(2.0);
    Ok(vec![
        Figure::new("Restart: writes to members, Leases aside", writes.except_leases().total(), "")
            .at_most(0.0),
        timed("Restart: until it leads and is ready", ready),
        timed("Restart: until an edit that it missed arrives", delivered),
    ])
}

async fn leads(operator: &Operator) -> bool {
    let leading = |text| Metrics::parse(text).sum("confed_leader", &[]) == 1.0;
    operator.http("/metrics").await.is_ok_and(|(_, text)| leading(text))
        && operator.http("/readyz").await.is_ok_and(|(code, _)| code == 200)
}
