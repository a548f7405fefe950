//! What others feel: another client of a member, and another tenant of the host.

use std::time::{Duration, Instant};

use anyhow::Result;
use confed_testbed::{Api, config_map, eventually_within, labelled, propagation};
use serde_json::{Value, json};

use super::both;
use super::edit::{in_sync, whole};
use crate::bench::Sizes;
use crate::bench::lab::{Lab, account};
use crate::bench::report::{Figure, quantile};
use crate::bench::sources::{Sources, write};
use crate::bench::stage::{Members, Stage};
use crate::bench::trial::{Edit, LONG, Side, Trial, selected};

const HOARDER: &str = "hoarder";
const LARGE_SOURCES: usize = 200;
const LARGE_KIB: usize = 900;

pub(super) async fn of_a_small_member(lab: &mut Lab, run: usize) -> Result<Vec<Figure>> {
    let objects = lab.sizes.objects * 5;
    let (confed, fixed) = both(run, async |side| {
        let stage = Stage::set(lab, Members::FewSeats, 1, objects).await?;
        let other = Api::new(account(&stage.servers[0]).await);
        let mut trial = Trial::on(stage, lab, side, 1).await?;
        trial.in_flight = 16;
        let mut times = Vec::new();
        tokio::select! {
            bulk = trial.bulk() => drop(bulk?),
            Err(error) = keep_writing(&other, &mut times) => return Err(error),
        }
        Ok(quantile(times.into_iter(), 0.99))
    })
    .await?;
    let figure = Figure::new("Another client of a member with few seats, p99", confed, "ms");
    Ok(vec![figure.against("beside 16 in flight", fixed).at_most(1.0).headline()])
}

/// Notes the milliseconds that each write takes, with its retries.
async fn keep_writing(api: &Api, times: &mut Vec<f64>) -> Result<std::convert::Infallible> {
    loop {
        let body = config_map("default", &format!("other-{}", times.len()), json!({})).to_string();
        let start = Instant::now();
        write(api, "POST", "/api/v1/namespaces/default/configmaps", body.into()).await?;
        times.push(start.elapsed().as_secs_f64() * 1000.0);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub(super) async fn of_a_hoarding_tenant(lab: &mut Lab) -> Result<Vec<Figure>> {
    let Sizes { edits, .. } = lab.sizes;
    let mut trial = in_sync(lab, Side::Confed, 0).await?;
    let host = trial.stage.host.clone();
    let (quiet, before) = (trial.edits(edits).await?, trial.usage()?);

    host.ensure_namespace(HOARDER).await;
    for index in 0..LARGE_SOURCES {
        write_large(&host, index, 0).await?;
    }
    let placement = json!({"members": ["member-0"]});
    let spec = json!({"sources": [selected("ConfigMap")], "placement": placement, "prune": true, "pruneAfter": "5s"});
    host.create(propagation(HOARDER, "large", spec)).await;
    wait_for_copies(&host, LARGE_SOURCES).await;
    host.delete("ConfigMap", HOARDER, &Sources::name(LARGE_SOURCES - 1)).await;
    wait_for_copies(&host, LARGE_SOURCES - 1).await;
    let taken = trial.usage()?.peak_mib - before.resident_mib;

    declare_costly_plans(&host).await;
    let keep_editing = async {
        for version in 1.. {
            write_large(&host, 0, version).await?;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        anyhow::Ok(())
    };
    let disturbed = tokio::select! {
        edits = trial.edits(edits) => edits?,
        Err(error) = keep_editing => return Err(error),
    };
    lab.discard();
    let on_host = |edits: &[Edit]| quantile(edits.iter().map(|it| it.whole - it.after_host), 0.99);
    Ok(vec![
        Figure::new("One edit beside a hoarding tenant, p99", whole(&disturbed, 0.99), "ms")
            .against("a quiet edit", whole(&quiet, 0.99))
            .at_most(3.0)
            .headline(),
        Figure::new(
            "Beside that tenant: the host's answer to the edit, p99",
            on_host(&disturbed),
            "ms",
        )
        .against("a quiet edit's", on_host(&quiet)),
        Figure::new(format!("{LARGE_SOURCES} sources of {LARGE_KIB} KiB: memory"), taken, "MiB")
            .against("their size", (LARGE_SOURCES * LARGE_KIB) as f64 / 1024.0)
            .at_most(1.5)
            .headline(),
    ])
}

async fn write_large(host: &Api, index: usize, version: u32) -> Result<()> {
    let (name, all) = (Sources::name(index), format!("/api/v1/namespaces/{HOARDER}/configmaps"));
    let data = json!({"blob": format!("{index} {version} {}", "x".repeat(LARGE_KIB << 10))});
    let body = labelled(config_map(HOARDER, &name, data), Sources::labels()).to_string().into();
    match version {
        0 => write(host, "POST", &all, body).await,
        _ => write(host, "PUT", &format!("{all}/{name}"), body).await,
    }
}

async fn wait_for_copies(host: &Api, count: usize) {
    eventually_within("the large copies", LONG, || async {
        let counts = &host.get("Propagation", HOARDER, "large").await["status"]["copyCounts"];
        counts["synced"] == count && counts["unwanted"] == 0
    })
    .await;
}

/// The first large source under 1,190 names, and all of them 256 times. They go to no member, so
/// that the work is the operator's.
async fn declare_costly_plans(host: &Api) {
    let declare = async |name: &str, sources: Vec<Value>| {
        let spec = json!({"sources": sources, "placement": {"members": ["none"]}});
        host.create(propagation(HOARDER, name, spec)).await;
    };
    for plan in 0..70 {
        let renamed = |copy| json!({"kind": "ConfigMap", "name": Sources::name(0), "as": format!("p{plan}-{copy}")});
        declare(&format!("names-{plan}"), (0..17).map(renamed).collect()).await;
    }
    declare("repeated", vec![selected("ConfigMap"); 256]).await;
}
