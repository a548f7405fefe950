//! Memory beside objects that are not federated.

use anyhow::Result;
use confed_testbed::{labelled, secret};
use serde_json::json;

use super::AFTERMATH;
use crate::bench::Sizes;
use crate::bench::lab::Lab;
use crate::bench::report::Figure;
use crate::bench::sources::{NAMESPACE, SECRETS, Sources, write};
use crate::bench::stage::{Members, Stage};
use crate::bench::trial::{Side, Trial, selected};
use crate::bench::usage::Usage;

pub(super) async fn unrelated_secrets(lab: &mut Lab) -> Result<Vec<Figure>> {
    let mib = lab.sizes.unrelated_mib;
    let (without, with) = (beside(lab, 0).await?, beside(lab, mib).await?);
    lab.discard();
    let title = format!("Beside {mib} MiB of unrelated Secrets: more memory");
    Ok(vec![
        Figure::new(format!("{title} at rest"), with.resident_mib - without.resident_mib, "MiB")
            .at_most(10.0),
        Figure::new(format!("{title} at the peak"), with.peak_mib - without.peak_mib, "MiB"),
    ])
}

/// The base case, with so many Secrets of 1 MiB in the sources' namespace of the host and of a
/// member. One Secret is federated by name and one by label, so that confed has to watch the kind.
async fn beside(lab: &mut Lab, mib: usize) -> Result<Usage> {
    let Sizes { members, objects, .. } = lab.sizes;
    let stage = Stage::set(lab, Members::Real, members, objects).await?;
    stage.servers[0].ensure_namespace(NAMESPACE).await;
    let mut large = secret(NAMESPACE, "", json!({"blob": "x".repeat(1 << 20)}));
    for index in 0..mib {
        large["metadata"]["name"] = format!("unrelated-{index}").into();
        let body = bytes::Bytes::from(large.to_string());
        let create = |server| write(server, "POST", SECRETS, body.clone());
        tokio::try_join!(create(&stage.host), create(&stage.servers[0]))?;
    }
    let small = |name| secret(NAMESPACE, name, json!({"password": "only-a-benchmark"}));
    stage.host.create(vec![small("named"), labelled(small("selected"), Sources::labels())]).await;

    let mut trial = Trial::on(stage, lab, Side::Confed, members).await?;
    let sources =
        json!([selected("ConfigMap"), selected("Secret"), {"kind": "Secret", "name": "named"}]);
    trial.bulk_with(vec![sources]).await?;
    trial.finish().await?;
    tokio::time::sleep(AFTERMATH).await;
    trial.usage()
}
