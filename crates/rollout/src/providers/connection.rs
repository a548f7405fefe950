//! The client for a provider's URL, with the credentials from its Secret.

use confed_client::{Cause, Cluster, Typed};
use confed_model::{Action, Kind, MetricProvider, ObjectKey, Operation};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use crate::clients::HostClient;

/// The error is for a tenant's eyes.
pub(super) async fn connect(
    provider: &MetricProvider,
    host: &dyn HostClient,
    namespace: &str,
) -> Result<Cluster, &'static str> {
    let mut secret = Secret::default();
    if let Some(name) = &provider.secret_name {
        let read = Operation::new(ObjectKey::new(Kind::secret(), namespace, name), Action::Read);
        let object = host.execute(read).await.map_err(|error| match error.cause() {
            Cause::NotFound => "its Secret does not exist in the operator's namespace",
            _ => "its Secret cannot be read",
        })?;
        secret = Secret::decode(&object).map_err(|_| "its Secret cannot be read")?;
    }
    let data = secret.data.unwrap_or_default();
    let is_known = |key: &&str| data.contains_key(*key);
    if provider.secret_name.is_some()
        && !["token", "username", "ca.crt", "tls.crt"].iter().any(is_known)
    {
        return Err("its Secret has none of the keys token, username, ca.crt and tls.crt");
    }
    let text = |key: &str| {
        let text = data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0));
        text.map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
    };
    // A kubeconfig can say all of this, and the client for one takes care of TLS and deadlines.
    let kubeconfig = json!({
        "current-context": "provider",
        "contexts": [{"name": "provider", "context": {"cluster": "provider", "user": "provider"}}],
        "clusters": [{"name": "provider", "cluster": {
            "server": provider.url,
            "certificate-authority-data": data.get("ca.crt"),
        }}],
        "users": [{"name": "provider", "user": {
            "token": text("token"),
            "username": text("username"),
            "password": text("password"),
            "client-certificate-data": data.get("tls.crt"),
            "client-key-data": data.get("tls.key"),
        }}],
    });
    Cluster::from_member_kubeconfig(kubeconfig.to_string().as_bytes()).await.map_err(|error| {
        tracing::warn!(%error, "cannot use the credentials of a metric provider");
        "its credentials or certificates cannot be used; the operator's log says why"
    })
}
