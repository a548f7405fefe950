//! Kubeconfigs with inline credentials.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::janitor::scratch_file;
use crate::pki::Identity;

/// One cluster and one user, in a context called `test`.
#[derive(Clone, Debug)]
pub struct Kubeconfig {
    cluster: Value,
    user: Value,
}

impl Kubeconfig {
    /// For `server`, whose authority is `ca` (PEM).
    pub fn new(server: &str, ca: &str, token: &str) -> Self {
        Self { cluster: json!({}), user: json!({}) }
            .with_server(server)
            .with_ca(ca)
            .with_token(token)
    }

    /// With another address.
    pub fn with_server(self, server: &str) -> Self {
        self.with_cluster_field("server", server)
    }

    /// Trusting another authority (PEM).
    pub fn with_ca(self, ca: &str) -> Self {
        self.with_cluster_field("certificate-authority-data", BASE64_STANDARD.encode(ca))
    }

    /// With a field such as `tls-server-name` or `proxy-url`.
    pub fn with_cluster_field(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.cluster[field] = value.into();
        self
    }

    /// With this as the whole `user` entry.
    pub fn with_user(self, user: Value) -> Self {
        Self { user, ..self }
    }

    /// With a bearer token as the only credential.
    pub fn with_token(self, token: &str) -> Self {
        self.with_user(json!({"token": token}))
    }

    /// With a client certificate as the only credential.
    pub fn with_identity(self, identity: &Identity) -> Self {
        self.with_user(json!({
            "client-certificate-data": BASE64_STANDARD.encode(&identity.certificate),
            "client-key-data": BASE64_STANDARD.encode(&identity.key),
        }))
    }

    /// The server's address.
    pub fn server(&self) -> &str {
        self.cluster["server"].as_str().unwrap_or_default()
    }

    /// The bearer token; empty if there is none.
    pub fn token(&self) -> &str {
        self.user["token"].as_str().unwrap_or_default()
    }

    /// The server's authority, as PEM.
    pub fn ca(&self) -> String {
        let encoded = self.cluster["certificate-authority-data"].as_str().unwrap_or_default();
        String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).into_owned()
    }

    /// The whole document.
    pub fn value(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": self.cluster}],
            "users": [{"name": "test", "user": self.user}],
        })
    }

    /// The document as JSON, which is also YAML.
    pub fn text(&self) -> String {
        format!("{:#}", self.value())
    }

    /// The document in a new scratch file.
    pub fn file(&self) -> PathBuf {
        scratch_file("kubeconfig", self.text())
    }

    /// As the `kube` crate's configuration.
    pub async fn config(&self) -> kube::Config {
        let parsed = serde_json::from_value(self.value()).expect("a valid kubeconfig");
        let config = kube::Config::from_custom_kubeconfig(parsed, &Default::default()).await;
        config.expect("a usable kubeconfig")
    }
}
