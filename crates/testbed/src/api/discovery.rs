//! From a kind to its path.

use serde_json::Value;

use super::{Api, ApiError, parse};
use crate::wait::eventually;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Clone)]
pub(super) struct Resource {
    group: String,
    pub(super) api_version: String,
    pub(super) kind: String,
    plural: String,
    pub(super) namespaced: bool,
}

impl Resource {
    pub(super) fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let mut path = format!("/{root}/{}", self.api_version);
        if self.namespaced && !namespace.is_empty() {
            path += &format!("/namespaces/{namespace}");
        }
        path += &format!("/{}", self.plural);
        if !name.is_empty() {
            path += &format!("/{name}");
        }
        path
    }
}

impl Api {
    /// The path of an object, or of its collection if `name` is empty.
    pub async fn path(&self, kind: &str, namespace: &str, name: &str) -> String {
        self.resource(kind).await.path(namespace, name)
    }

    pub(super) async fn resource(&self, kind: &str) -> Resource {
        let (name, group) = kind.split_once('.').map_or((kind, None), |(n, g)| (n, Some(g)));
        self.find(kind, |resource| {
            (resource.kind.eq_ignore_ascii_case(name) || resource.plural == name)
                && group.is_none_or(|group| group == resource.group)
        })
        .await
    }

    pub(super) async fn resource_of(&self, object: &Value) -> Resource {
        let (version, kind) = (&object["apiVersion"], &object["kind"]);
        assert!(version.is_string() && kind.is_string(), "no apiVersion or kind in {object}");
        self.find(&format!("{version} {kind}"), |r| *version == r.api_version && *kind == r.kind)
            .await
    }

    /// Waits for the kind, because a new CustomResourceDefinition takes a moment to be served.
    async fn find(&self, what: &str, wanted: impl Fn(&Resource) -> bool) -> Resource {
        let known = || self.resources.lock().iter().find(|resource| wanted(resource)).cloned();
        if let Some(resource) = known() {
            return resource;
        }
        eventually(&format!("the server to serve {what}"), || async {
            let resources = self.discover().await.map_err(|error| error.to_string())?;
            *self.resources.lock() = resources;
            known().ok_or_else(|| "no such kind".to_owned())
        })
        .await
    }

    /// Core first, then each group with its preferred version first.
    async fn discover(&self) -> Result<Vec<Resource>, ApiError> {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut found = Vec::new();
        for root in ["/api", "/apis"] {
            let groups = parse(self.send("GET", root, &[("accept", AGGREGATED)], "").await?);
            for entry in items(&groups["items"]) {
                let group = text(&entry["metadata"]["name"]);
                for version in items(&entry["versions"]) {
                    let api_version = format!("{group}/{}", text(&version["version"]));
                    found.extend(items(&version["resources"]).iter().map(|resource| Resource {
                        group: group.clone(),
                        api_version: api_version.trim_start_matches('/').to_owned(),
                        kind: text(&resource["responseKind"]["kind"]),
                        plural: text(&resource["resource"]),
                        namespaced: resource["scope"] == "Namespaced",
                    }));
                }
            }
        }
        Ok(found)
    }
}
