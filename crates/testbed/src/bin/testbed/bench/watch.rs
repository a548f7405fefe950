//! Watching a real member's copies.

use anyhow::{Result, ensure};
use confed_testbed::Api;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use super::arrivals::Arrivals;
use super::sources::{CONFIG_MAPS, Copy};

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: Copy<'a>,
}

/// Calls `each` for every change from now on. Returns once the watch is open. A later error
/// fails `arrivals`.
pub(super) async fn follow(
    api: Api,
    arrivals: Arrivals,
    mut each: impl FnMut(&Copy<'_>) -> Result<()> + Send + 'static,
) -> Result<AbortOnDropHandle<()>> {
    let list = api.send("GET", &format!("{CONFIG_MAPS}?limit=1"), &[], "").await?;
    let mut version = serde_json::from_slice::<Copy>(&list)?.metadata.resource_version.to_owned();
    let mut body = open(&api, &version).await?;
    let following = async move {
        loop {
            read(&mut body, &mut version, &mut each).await?;
            // A server ends a watch that falls behind.
            body = open(&api, &version).await?;
        }
    };
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let Err(error): Result<std::convert::Infallible> = following.await;
        arrivals.fail(&error);
    })))
}

async fn open(api: &Api, version: &str) -> Result<Incoming> {
    let path = format!("{CONFIG_MAPS}?watch=1&labelSelector=bench&resourceVersion={version}");
    let reply = api.stream(&path, &[]).await?;
    ensure!(reply.status().is_success(), "a watch was refused: {}", reply.status());
    Ok(reply.into_body())
}

async fn read(
    body: &mut Incoming,
    version: &mut String,
    each: &mut impl FnMut(&Copy<'_>) -> Result<()>,
) -> Result<()> {
    let mut unread = Vec::new();
    while let Some(frame) = body.frame().await {
        unread.extend_from_slice(&frame?.into_data().unwrap_or_default());
        let complete = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        for event in serde_json::Deserializer::from_slice(&unread[..complete]).into_iter::<Event>()
        {
            let Event { kind, object } = event?;
            ensure!(kind == "ADDED" || kind == "MODIFIED", "a member's watch reported {kind}");
            object.metadata.resource_version.clone_into(version);
            each(&object)?;
        }
        unread.drain(..complete);
    }
    Ok(())
}
