//! The self-contained kubeconfig that the operator gets.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{Config, config::AuthInfo};
use pem::{EncodeConfig, LineEnding, Pem};
use secrecy::SecretString;
use serde_json::{Value, json};

use crate::{Error, route::Route};

/// The caller's own credentials, with the files that they name read in.
pub(crate) fn own_credentials(config: &Config) -> Result<AuthInfo, Error> {
    let mut auth = config.auth_info.clone();
    let is_static = auth.token.is_some()
        || auth.token_file.is_some()
        || auth.client_certificate.is_some()
        || auth.client_certificate_data.is_some();
    // As in kubectl, a plugin is passed over where there are other credentials.
    if (auth.exec.take().is_some() && !is_static) || auth.auth_provider.is_some() {
        return Err(Error::Unusable(
            "--keep-credentials needs a token or a client certificate, because the operator \
             runs no exec plugin or auth provider; leave it out to get a service account"
                .into(),
        ));
    }
    let read = |path: String| {
        fs::read(&path).map_err(|error| Error::Unusable(format!("cannot read {path}: {error}")))
    };
    if let Some(path) = auth.token_file.take() {
        match read(path) {
            Ok(token) => auth.token = Some(String::from_utf8_lossy(&token).trim().into()),
            Err(error) if auth.token.is_none() => return Err(error),
            Err(_) => {}
        }
    }
    let certificate = auth.client_certificate.take();
    if let Some(path) = certificate.filter(|_| auth.client_certificate_data.is_none()) {
        auth.client_certificate_data = Some(BASE64_STANDARD.encode(read(path)?));
    }
    if let Some(path) = auth.client_key.take().filter(|_| auth.client_key_data.is_none()) {
        auth.client_key_data = Some(BASE64_STANDARD.encode(read(path)?).into());
    }
    Ok(auth)
}

/// A kubeconfig with which `user` takes `route`.
pub(crate) fn build(route: &Route, user: &AuthInfo) -> SecretString {
    let mut cluster = json!({"server": route.server});
    if route.is_insecure {
        cluster["insecure-skip-tls-verify"] = true.into();
    } else if let Some(roots) = &route.roots {
        let roots = roots.iter().map(|der| Pem::new("CERTIFICATE", der.clone()));
        let format = EncodeConfig::new().set_line_ending(LineEnding::LF);
        let bundle: String = roots.map(|it| pem::encode_config(&it, format)).collect();
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(bundle).into();
    }
    if let Some(name) = &route.tls_server_name {
        cluster["tls-server-name"] = name.as_str().into();
    }
    if let Some(proxy) = &route.proxy {
        cluster["proxy-url"] = proxy.to_string().trim_end_matches('/').into();
    }
    format!("{:#}\n", document(&cluster, &json!(user))).into()
}

/// A kubeconfig with just this `cluster` and this `user`.
pub fn document(cluster: &Value, user: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "member",
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "confed"}}],
        "clusters": [{"name": "member", "cluster": cluster}],
        "users": [{"name": "confed", "user": user}],
    })
}
