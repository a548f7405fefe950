//! An admission webhook, which works on every version of Kubernetes.

use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::janitor::unique;
use crate::listener::{Handler, Listener, json_reply};
use crate::manifest::config_map;
use crate::server::ApiServer;
use crate::wait::eventually;

/// Writing this ConfigMap shows whether the server has started to call the webhook.
const PROBE: &str = "testbed-webhook-probe";

/// A webhook's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Admission {
    /// Let it through.
    Allow,
    /// Let it through with this JSON patch.
    Patch(Value),
    /// Refuse it with this message.
    Deny(String),
}

/// A mutating webhook for one namespace, so that it is safe on a shared server. Once it is
/// dropped, the server admits everything again.
pub struct Webhook {
    _listener: Listener,
}

impl Webhook {
    /// Has `decide` judge each object of `resource` (a plural) that is created or updated in
    /// `namespace`, dry runs included. Creates the namespace if needed, and returns once in force.
    pub async fn install(
        server: &ApiServer,
        namespace: &str,
        resource: &str,
        decide: impl Fn(&Value) -> Admission + Send + Sync + 'static,
    ) -> Self {
        let name = unique("webhook");
        let probe = format!("{PROBE}-{name}");
        let (wanted, own_probe) = (resource.to_owned(), probe.clone());
        let judge = Arc::new(move |request: &Value| match request["name"].as_str() {
            Some(name) if name == own_probe => Admission::Deny(PROBE.into()),
            Some(name) if name.starts_with(PROBE) => Admission::Allow,
            _ if request["resource"]["resource"] == wanted => decide(&request["object"]),
            _ => Admission::Allow,
        });
        let handler: Handler = Arc::new(move |request| {
            let judge = judge.clone();
            Box::pin(async move {
                let body = request.into_body().collect().await.map_err(io::Error::other)?;
                let review: Value = serde_json::from_slice(&body.to_bytes())?;
                Ok(json_reply(200, answer(&review, judge(&review["request"]))))
            })
        });
        let identity = server.authority().server(&["127.0.0.1"]);
        let listener = Listener::start(&identity, true, move || handler.clone());
        let ca = BASE64_STANDARD.encode(server.authority().pem());
        server.ensure_namespace(namespace).await;
        server
            .create(json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "MutatingWebhookConfiguration",
                "metadata": {"name": name},
                "webhooks": [{
                    "name": "testbed.confed.dev",
                    "clientConfig": {"url": listener.url(), "caBundle": ca},
                    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                    "rules": [{
                        "operations": ["CREATE", "UPDATE"], "scope": "Namespaced",
                        "apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource, "configmaps"],
                    }],
                    "admissionReviewVersions": ["v1"],
                    "sideEffects": "None",
                    "failurePolicy": "Ignore",
                    "timeoutSeconds": 30,
                }],
            }))
            .await;
        let path = format!("/api/v1/namespaces/{namespace}/configmaps?dryRun=All");
        let probe = config_map(namespace, &probe, json!({}));
        eventually("the webhook to be called", || async {
            server.request("POST", &path, &probe).await.is_err_and(|e| e.message.contains(PROBE))
        })
        .await;
        Self { _listener: listener }
    }
}

fn answer(review: &Value, admission: Admission) -> Value {
    let mut response = match admission {
        Admission::Allow => json!({"allowed": true}),
        Admission::Deny(message) => json!({"allowed": false, "status": {"message": message}}),
        Admission::Patch(patch) => {
            let patch = BASE64_STANDARD.encode(patch.to_string());
            json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
        }
    };
    response["uid"] = review["request"]["uid"].clone();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
