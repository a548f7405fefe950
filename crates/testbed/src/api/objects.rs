//! The verbs.

use serde_json::{Value, json};

use super::{Api, ApiError, must, parse};
use crate::janitor::unique;
use crate::manifest::Manifest;

#[derive(Clone, Copy)]
enum Verb {
    Apply,
    Create,
    Replace,
}

impl Api {
    /// Server-side applies each object, by force, and returns the last.
    pub async fn apply(&self, manifest: impl Manifest) -> Value {
        must(self.try_apply(manifest).await)
    }

    /// [`apply`](Self::apply), with `namespace` for the objects that name none.
    pub async fn apply_in(&self, namespace: &str, manifest: impl Manifest) -> Value {
        must(self.write(Verb::Apply, namespace, manifest.objects()).await)
    }

    /// [`apply`](Self::apply), returning the first refusal.
    pub async fn try_apply(&self, manifest: impl Manifest) -> Result<Value, ApiError> {
        self.write(Verb::Apply, "default", manifest.objects()).await
    }

    /// Creates each object, and returns the last.
    pub async fn create(&self, manifest: impl Manifest) -> Value {
        must(self.try_create(manifest).await)
    }

    /// [`create`](Self::create), returning the first refusal.
    pub async fn try_create(&self, manifest: impl Manifest) -> Result<Value, ApiError> {
        self.write(Verb::Create, "default", manifest.objects()).await
    }

    /// Replaces each object whole, and returns the last.
    pub async fn replace(&self, manifest: impl Manifest) -> Value {
        must(self.write(Verb::Replace, "default", manifest.objects()).await)
    }

    /// The object, if it exists.
    pub async fn get_opt(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        match self.try_get(kind, namespace, name).await {
            Err(ApiError { code: 404, .. }) => None,
            other => Some(must(other)),
        }
    }

    /// Whether the object exists.
    pub async fn exists(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.get_opt(kind, namespace, name).await.is_some()
    }

    /// The object, which must exist.
    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Value {
        must(self.try_get(kind, namespace, name).await)
    }

    /// The object, or why not.
    pub async fn try_get(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Result<Value, ApiError> {
        self.request("GET", &self.path(kind, namespace, name).await, &Value::Null).await
    }

    /// A merge patch, or a JSON patch if it is an array. `name` may end in `/status`.
    pub async fn patch(&self, kind: &str, namespace: &str, name: &str, patch: Value) -> Value {
        must(self.try_patch(kind, namespace, name, patch).await)
    }

    /// [`patch`](Self::patch), returning a refusal.
    pub async fn try_patch(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        patch: Value,
    ) -> Result<Value, ApiError> {
        self.request("PATCH", &self.path(kind, namespace, name).await, &patch).await
    }

    /// Deletes the object, which must exist. With no controller manager, a namespace stays
    /// Terminating.
    pub async fn delete(&self, kind: &str, namespace: &str, name: &str) {
        must(self.request("DELETE", &self.path(kind, namespace, name).await, &Value::Null).await);
    }

    /// The objects of a kind.
    pub async fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        self.list_labelled(kind, namespace, "").await
    }

    /// The objects that match a label selector such as `a=b`.
    pub async fn list_labelled(&self, kind: &str, namespace: &str, selector: &str) -> Vec<Value> {
        let resource = self.resource(kind).await;
        let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
        let path = format!("{}?labelSelector={selector}", resource.path(namespace, ""));
        let list = must(self.request("GET", &path, &Value::Null).await);
        // Kubernetes 1.30 writes some empty lists as null.
        let mut items = list["items"].as_array().cloned().unwrap_or_default();
        for item in &mut items {
            item["apiVersion"] = resource.api_version.as_str().into();
            item["kind"] = resource.kind.as_str().into();
        }
        items
    }

    /// The names of the objects of a kind, sorted.
    pub async fn names(&self, kind: &str, namespace: &str) -> Vec<String> {
        let items = self.list(kind, namespace).await;
        let mut names: Vec<_> = items.iter().map(|item| name_of(item).to_owned()).collect();
        names.sort();
        names
    }

    /// Creates a namespace whose name no other test in this process has, on any server.
    pub async fn namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        self.ensure_namespace(&name).await;
        name
    }

    /// Creates the namespace unless it exists.
    pub async fn ensure_namespace(&self, name: &str) {
        let namespace = json!({"metadata": {"name": name}});
        match self.request("POST", "/api/v1/namespaces", &namespace).await {
            Ok(_) | Err(ApiError { code: 409, .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }

    /// Makes sure that the service account exists, and returns a new token for it. `seconds` is
    /// at least 600. Deleting the account revokes its tokens, after the server's 10 s cache.
    pub async fn service_account_token(&self, namespace: &str, name: &str, seconds: u32) -> String {
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
        self.apply_in(namespace, account).await;
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let reply =
            self.request("POST", &path, &json!({"spec": {"expirationSeconds": seconds}})).await;
        must(reply)["status"]["token"].as_str().expect("a token").to_owned()
    }

    async fn write(
        &self,
        verb: Verb,
        default: &str,
        objects: Vec<Value>,
    ) -> Result<Value, ApiError> {
        assert!(!objects.is_empty(), "the manifest holds no object");
        let mut last = Value::Null;
        for object in &objects {
            let resource = self.resource_of(object).await;
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(default);
            let path = resource.path(namespace, name_of(object));
            last = match verb {
                Verb::Create => self.request("POST", &resource.path(namespace, ""), object).await?,
                Verb::Replace => self.request("PUT", &path, object).await?,
                Verb::Apply => {
                    let path = path + "?fieldManager=testbed&force=true&fieldValidation=Strict";
                    let headers = [("content-type", "application/apply-patch+yaml")];
                    parse(self.send("PATCH", &path, &headers, yaml_safe(object)).await?)
                }
            };
        }
        Ok(last)
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The server parses an apply as YAML, which damages or refuses these characters unless escaped.
fn yaml_safe(object: &Value) -> String {
    let mut text = String::new();
    for character in object.to_string().chars() {
        match u32::from(character) {
            code @ (0x7f..=0x9f | 0x2028 | 0x2029 | 0xfeff | 0xfffe | 0xffff) => {
                text += &format!("\\u{code:04x}");
            }
            _ => text.push(character),
        }
    }
    text
}
