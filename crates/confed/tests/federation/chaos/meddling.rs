//! What people and other tools do in the members.

use confed_testbed::{Api, ApiError};
use fastrand::Rng;
use serde_json::{Value, json};

use super::edits::{GROUPS, SOURCES, object, pick};
use super::rig::Rig;
use super::witness::{LOCAL_LABEL, text};
use super::world::{STAGED, kind_of};

impl Rig {
    /// Changes or deletes whatever has the name of a source.
    pub(super) async fn drift(&mut self, rng: &mut Rng) {
        let name = if rng.u8(..10) == 0 { STAGED } else { pick(rng, &SOURCES) };
        // A write that changed nothing would return confed's resource version as the test's own.
        let fresh = format!("drift{}", self.step);
        let data = |key: &str| object("", name, json!({key: fresh}))["data"].take();
        let (how, patch) = match rng.u8(..8) {
            0 => ("change a key of", json!({"data": data("v")})),
            1 => ("add a key to", json!({"data": data("extra")})),
            2 => ("label", json!({"metadata": {"labels": {LOCAL_LABEL: fresh}}})),
            3 => ("change and freeze", json!({"data": data("v"), "immutable": true})),
            _ => ("delete", Value::Null),
        };
        let (method, path) = (if patch.is_null() { "DELETE" } else { "PATCH" }, self.path(name));
        let request =
            async |api: &Api| api.request(method, &format!("{path}/{name}"), &patch).await;
        self.meddle(rng, &format!("{how} {name}"), request).await;
    }

    /// Puts someone else's object under a name, in place of the copy if there is one.
    pub(super) async fn plant(&mut self, rng: &mut Rng) {
        let (namespace, path_to) = (&self.namespace, |name| format!("{}/{name}", self.namespace));
        let name = if rng.u8(..5) == 0 { "bystander" } else { pick(rng, &SOURCES) };
        let marks = |federation: &str, owner, target| {
            json!({
                "name": name,
                "labels": {"confed.dev/federation": federation},
                "annotations": {
                    "confed.dev/owner": path_to(owner),
                    "confed.dev/source": path_to(target),
                    "confed.dev/target": path_to(target),
                },
            })
        };
        let mut foreign = object(namespace, name, json!({"v": format!("foreign{}", self.step)}));
        let (what, metadata) = match (rng.u8(..3), pick(rng, &GROUPS)) {
            (0, owner) => ("another federation's copy", marks("other", owner, name)),
            (1, owner) => ("a clone of a copy", marks(&self.fleet.federation, owner, "original")),
            _ => ("a plain object", json!({"name": name})),
        };
        foreign["metadata"] = metadata;
        let path = self.path(name);
        let request =
            async |api: &Api| match api.request("PUT", &format!("{path}/{name}"), &foreign).await {
                Err(ApiError { code: 404, .. }) => api.request("POST", &path, &foreign).await,
                reply => reply,
            };
        self.meddle(rng, &format!("plant {what} as {name}"), request).await;
    }

    fn path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/{}s", self.namespace, kind_of(name).to_lowercase())
    }

    async fn meddle(
        &mut self,
        rng: &mut Rng,
        what: &str,
        request: impl AsyncFnOnce(&Api) -> Result<Value, ApiError>,
    ) {
        let site = &self.sites[rng.usize(..self.sites.len())];
        if site.stopped {
            return;
        }
        self.log(format_args!("in {}, {what}", site.name));
        match request(&site.server).await {
            Ok(reply) if reply["kind"] == "Status" => {
                self.checker.excuse(site.name, &text(&reply["details"]["uid"]));
            }
            Ok(reply) => {
                self.checker.excuse(site.name, &text(&reply["metadata"]["resourceVersion"]))
            }
            // It is absent, confed was quicker, or it is immutable.
            Err(ApiError { code: 404 | 409 | 422, .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }
}
