//! The objects that the benchmark federates.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use confed_testbed::{Api, ApiError, config_map, labelled};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) const NAMESPACE: &str = "bench";
pub(super) const CONFIG_MAPS: &str = "/api/v1/namespaces/bench/configmaps";
pub(super) const SECRETS: &str = "/api/v1/namespaces/bench/secrets";

/// ConfigMaps numbered from 0, each with 1 KiB of its own and a version that starts at 1.
#[derive(Clone)]
pub(super) struct Sources(Arc<[String]>);

/// The parts of a ConfigMap that say which content it has.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Copy<'a> {
    #[serde(borrow)]
    pub(super) metadata: Metadata<'a>,
    #[serde(borrow)]
    data: Data<'a>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata<'a> {
    name: &'a str,
    pub(super) resource_version: &'a str,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Data<'a> {
    version: &'a str,
    payload: &'a str,
}

impl Sources {
    pub(super) fn new(count: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self((0..count).map(|_| (0..1024).map(|_| random.alphanumeric()).collect()).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn name(index: usize) -> String {
        format!("object-{index}")
    }

    pub(super) fn labels() -> Value {
        json!({"bench": "true"})
    }

    pub(super) fn body(&self, index: usize, version: u32) -> Bytes {
        let data = json!({"version": version.to_string(), "payload": self.0[index]});
        labelled(config_map(NAMESPACE, &Self::name(index), data), Self::labels()).to_string().into()
    }

    pub(super) fn first_versions(&self) -> Vec<Bytes> {
        (0..self.len()).map(|index| self.body(index, 1)).collect()
    }

    /// Which source this is a copy of, and at which version. Damaged content is an error.
    pub(super) fn identify(&self, copy: &Copy<'_>) -> Result<(usize, u32)> {
        let name = copy.metadata.name;
        let index = name.trim_start_matches("object-").parse().unwrap_or(usize::MAX);
        let intact = self.0.get(index).is_some_and(|payload| payload == copy.data.payload);
        ensure!(intact, "the copy {name} does not have its source's content");
        Ok((index, copy.data.version.parse()?))
    }
}

/// One write, repeated for as long as the server asks it to slow down.
pub(super) async fn write(api: &Api, method: &str, path: &str, body: Bytes) -> Result<()> {
    loop {
        match api.send(method, path, &[("content-type", "application/json")], body.clone()).await {
            Err(ApiError { code: 429, .. }) => tokio::time::sleep(Duration::from_millis(20)).await,
            other => return Ok(other.map(drop)?),
        }
    }
}

/// Creates the objects, so many at a time.
pub(super) async fn create_all(
    api: &Api,
    path: &str,
    bodies: Vec<Bytes>,
    at_once: usize,
) -> Result<()> {
    let writes = stream::iter(bodies).map(|body| write(api, "POST", path, body));
    writes.buffer_unordered(at_once).try_collect().await
}
