//! Waiting for objects. A failure prints the object as it was last seen.

use serde_json::{Value, json};

use super::{Api, ApiError};
use crate::janitor::unique;
use crate::manifest::condition;
use crate::wait::eventually;

impl Api {
    /// Waits until the object exists and `wanted` accepts it.
    pub async fn wait_for(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("{kind} {namespace}/{name} at {}", self.url()), || async {
            let mut object =
                self.try_get(kind, namespace, name).await.map_err(|e| e.to_string())?;
            if wanted(&object) {
                return Ok(object);
            }
            object["metadata"]["managedFields"].take();
            Err(format!("{object:#}").chars().take(8000).collect::<String>())
        })
        .await
    }

    /// Waits until the object exists.
    pub async fn wait_exists(&self, kind: &str, namespace: &str, name: &str) -> Value {
        self.wait_for(kind, namespace, name, |_| true).await
    }

    /// Waits until the object does not exist.
    pub async fn wait_gone(&self, kind: &str, namespace: &str, name: &str) {
        eventually(&format!("{kind} {namespace}/{name} at {} to go", self.url()), || async {
            matches!(self.try_get(kind, namespace, name).await, Err(ApiError { code: 404, .. }))
        })
        .await;
    }

    /// Waits until the ConfigMap's `data` is exactly this.
    pub async fn wait_data(&self, namespace: &str, name: &str, data: Value) -> Value {
        self.wait_for("ConfigMap", namespace, name, |object| object["data"] == data).await
    }

    /// Waits until the object is Ready at its present generation.
    pub async fn wait_ready(&self, kind: &str, namespace: &str, name: &str) -> Value {
        self.wait_for(kind, namespace, name, |object| {
            current_ready(object).is_some_and(|ready| ready["status"] == "True")
        })
        .await
    }

    /// Waits until the Ready condition of the object's present generation has this reason.
    pub async fn wait_reason(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        reason: &str,
    ) -> Value {
        self.wait_for(kind, namespace, name, |object| {
            current_ready(object).is_some_and(|ready| ready["reason"] == reason)
        })
        .await
    }

    /// A client for a new service account with these RBAC rules over the whole cluster. Returns
    /// once the rules are in force. The account, its ClusterRole and its binding are called `name`.
    pub async fn user(&self, name: &str, rules: Value) -> Api {
        let token = self.service_account_token("default", name, 3600).await;
        let user = Api::new(self.kubeconfig().with_token(&token));
        // A rule for a path that does not exist shows when the authorizer has seen the role.
        let probe = format!("/{}", unique("rules"));
        let mut rules = rules.as_array().expect("rules are a list").clone();
        rules.push(json!({"nonResourceURLs": [probe], "verbs": ["get"]}));
        let (group, metadata) = ("rbac.authorization.k8s.io", json!({"name": name}));
        let version = format!("{group}/v1");
        self.apply(json!([
            {"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules},
            {"apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
             "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
             "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}]},
        ]))
        .await;
        eventually(&format!("the rights of {name}"), || async {
            matches!(user.send("GET", &probe, &[], "").await, Err(ApiError { code: 404, .. }))
        })
        .await;
        user
    }
}

fn current_ready(object: &Value) -> Option<&Value> {
    let ready = condition(object, "Ready");
    let observed = ready.get("observedGeneration").or(object["status"].get("observedGeneration"));
    observed.is_none_or(|observed| *observed == object["metadata"]["generation"]).then_some(ready)
}
