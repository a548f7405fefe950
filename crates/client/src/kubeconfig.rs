//! Checks a member's kubeconfig, which someone else wrote, before anything acts on it.

use std::error::Error as StdError;

use kube::{
    Config,
    client::AuthError,
    config::{Kubeconfig, KubeconfigError},
};
use serde_json::Value;

use crate::{Cause, Error};

/// Fields that run a program or read a local file: list, section, field, and what to use instead.
const REFUSED: [(&str, &str, &str, &str); 6] = [
    ("users", "user", "exec", "token"),
    ("users", "user", "auth-provider", "token"),
    ("users", "user", "tokenFile", "token"),
    ("users", "user", "client-certificate", "client-certificate-data"),
    ("users", "user", "client-key", "client-key-data"),
    ("clusters", "cluster", "certificate-authority", "certificate-authority-data"),
];

/// Reads an untrusted kubeconfig. It runs no program and reads no file.
///
/// Any entry that would do either is refused, whether or not the current context uses it. Without a
/// `current-context`, a sole context is used. Errors quote nothing from the input.
pub fn member_config(bytes: &[u8]) -> Result<Config, Error> {
    let (text, document) = parse(bytes)?;
    if !document["clusters"].is_array() {
        return Err(invalid("has no clusters; it must be a whole kubeconfig, in YAML or JSON"));
    }
    if let Some(LocalAccess { field, instead }) = LocalAccess::first_in(&document) {
        return Err(invalid(&format!(
            "sets {field}, which would run a program or read a local file; put the credentials \
             inline with {instead}, or use `confed join`"
        )));
    }
    let mut kubeconfig: Kubeconfig = serde_saphyr::from_str(text).map_err(malformed)?;
    // An empty path passes the check above, and must not be opened either.
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|user| user.auth_info.as_mut()) {
        (user.token_file, user.client_certificate, user.client_key) = (None, None, None);
        (user.exec, user.auth_provider) = (None, None);
    }
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|cluster| cluster.cluster.as_mut()) {
        cluster.certificate_authority = None;
    }
    if let ("", [only]) =
        (kubeconfig.current_context.as_deref().unwrap_or(""), &*kubeconfig.contexts)
    {
        kubeconfig.current_context = Some(only.name.clone());
    }
    let proxy = check_context(&kubeconfig)?;
    let mut config = Config::try_from(kubeconfig).map_err(|error| unloadable(&error))?;
    // As in kubectl, NO_PROXY is about HTTPS_PROXY, and does not cancel a proxy-url.
    config.proxy_url = proxy.or(config.proxy_url);
    Ok(config)
}

/// A field of a kubeconfig that would run a program or read a local file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalAccess {
    /// Its path, such as `users[0].user.exec`.
    pub field: String,
    instead: &'static str,
}

/// The field for which [`member_config`] refuses a kubeconfig, if it has one.
pub fn local_access(bytes: &[u8]) -> Option<LocalAccess> {
    LocalAccess::first_in(&parse(bytes).ok()?.1)
}

impl LocalAccess {
    fn first_in(document: &Value) -> Option<Self> {
        REFUSED.into_iter().find_map(|(list, section, field, instead)| {
            let is_set =
                |entry: &Value| !entry[section][field].is_null() && entry[section][field] != "";
            let index = document[list].as_array()?.iter().position(is_set)?;
            Some(Self { field: format!("{list}[{index}].{section}.{field}"), instead })
        })
    }
}

fn parse(bytes: &[u8]) -> Result<(&str, Value), Error> {
    let text = str::from_utf8(bytes).map_err(|_| invalid("is not UTF-8 text"))?;
    let text = text.trim_start_matches('\u{feff}');
    Ok((text, serde_saphyr::from_str(text).map_err(malformed)?))
}

/// Checks that the current context's user exists, and returns its cluster's own proxy.
fn check_context(kubeconfig: &Kubeconfig) -> Result<Option<http::Uri>, Error> {
    let current = kubeconfig.current_context.as_ref();
    let named = kubeconfig.contexts.iter().find(|context| Some(&context.name) == current);
    let Some(context) = named.and_then(|named| named.context.as_ref()) else { return Ok(None) };
    let user = context.user.as_deref().unwrap_or_default();
    if !user.is_empty() && !kubeconfig.auth_infos.iter().any(|known| known.name == user) {
        return Err(invalid("has a current context whose user is not among its users"));
    }
    let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster);
    let proxy = cluster.and_then(|named| named.cluster.as_ref()?.proxy_url.as_deref());
    let proxy = proxy.filter(|url| !url.is_empty()).map(str::parse).transpose();
    proxy.map_err(|_| invalid("has a proxy-url that is not a URL"))
}

pub(crate) fn invalid(fault: &str) -> Error {
    Error::new(Cause::Kubeconfig, format!("the kubeconfig {fault}"))
}

/// The parser's own message quotes the input, so only the place is kept.
fn malformed(error: serde_saphyr::Error) -> Error {
    let place =
        error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    invalid(&format!(
        "is malformed{}; check it with `kubectl config view`",
        place.unwrap_or_default()
    ))
}

fn unloadable(error: &KubeconfigError) -> Error {
    invalid(match error {
        KubeconfigError::CurrentContextNotSet => "has no current-context",
        KubeconfigError::LoadContext(_) => "has a current-context that is not among its contexts",
        KubeconfigError::LoadClusterOfContext(_) => {
            "has a current context whose cluster is not among its clusters"
        }
        KubeconfigError::MissingClusterUrl => "has a cluster without a server",
        KubeconfigError::ParseClusterUrl(_) => "has a server that is not a URL",
        KubeconfigError::ParseProxyUrl(_) => "cannot be used: HTTPS_PROXY is not a URL",
        KubeconfigError::ParseNoProxy(_) => "cannot be used: NO_PROXY is malformed",
        KubeconfigError::LoadCertificateAuthority(_) | KubeconfigError::ParseCertificates(_) => {
            "has certificate-authority-data that is not a PEM certificate in base64"
        }
        KubeconfigError::LoadClientCertificate(_) => {
            "has a missing or unreadable client certificate"
        }
        KubeconfigError::LoadClientKey(_) => "has a missing or unreadable client key",
        _ => "cannot be loaded",
    })
}

/// Explains credentials that cannot be loaded, without a plugin's output or a key's bytes.
pub(crate) fn unusable_credentials(error: &(dyn StdError + 'static)) -> Error {
    for link in std::iter::successors(Some(error), |link| (*link).source()) {
        if let Some(error) = link.downcast_ref::<KubeconfigError>() {
            return unloadable(error);
        }
        return invalid(&match link.downcast_ref::<AuthError>() {
            None => continue,
            Some(AuthError::AuthExecStart(error)) => {
                format!("has an exec plugin that cannot be started: {error}")
            }
            Some(AuthError::AuthExecRun { out, .. }) => {
                format!(
                    "has an exec plugin that failed ({}); run it by hand to see why",
                    out.status
                )
            }
            Some(AuthError::InvalidBearerToken(_) | AuthError::InvalidBasicAuth(_)) => {
                "has a token or password with characters that HTTP does not allow".to_owned()
            }
            Some(_) => "has an exec plugin or auth-provider that gave no credentials".to_owned(),
        });
    }
    invalid("has a certificate authority, client certificate or client key that is not valid")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cluster;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "clusters:\n- name: c\n  cluster:\n    server: https://127.0.0.1:1\n    {cluster}\n\
             users:\n- name: u\n  user:\n    {user}\n\
             contexts:\n- name: x\n  context: {{cluster: c, user: u}}\n"
        )
    }

    #[test]
    fn fields_that_reach_outside_are_refused_by_name() {
        for (cluster, user, field) in [
            ("", "exec: {command: 'true'}", "user.exec"),
            ("", "<<: {exec: {command: 'true'}}", "user.exec"),
            ("", "auth-provider: {name: gcp}", "user.auth-provider"),
            ("", "tokenFile: token", "user.tokenFile"),
            ("", "client-certificate: a.crt", "user.client-certificate,"),
            ("", "client-key: a.key", "user.client-key,"),
            ("certificate-authority: ca.crt", "token: t", "cluster.certificate-authority,"),
        ] {
            let error = member_config(kubeconfig(cluster, user).as_bytes()).unwrap_err();
            assert_eq!(error.cause(), Cause::Kubeconfig);
            assert!(error.to_string().contains(field), "{error}");
        }
    }

    #[tokio::test]
    async fn errors_never_quote_the_input() {
        let skip = "insecure-skip-tls-verify: true";
        for text in [
            "hunter2".to_owned(),
            String::new(),
            kubeconfig(skip, "token: \"hunter2"),
            kubeconfig(skip, "token: [hunter2]"),
            kubeconfig(skip, "token: \"hunter2\\nx\""),
            kubeconfig(skip, "as-groups: hunter2"),
            kubeconfig(skip, "{client-key-data: hunter2, client-certificate-data: hunter2}"),
            kubeconfig("certificate-authority-data: hunter2!", "token: t"),
            kubeconfig("certificate-authority-data: aHVudGVyMg==", "token: t"),
            kubeconfig("proxy-url: ftp://me:hunter2@127.0.0.1:1", "token: t"),
            kubeconfig(skip, "token: t").replace("user: u}", "user: hunter2}"),
            kubeconfig(skip, "token: t").replace("https://", "https://me:hunter2@"),
        ] {
            let error = Cluster::from_member_kubeconfig(text.as_bytes()).await.unwrap_err();
            assert_eq!(error.cause(), Cause::Kubeconfig, "{text}");
            assert!(!format!("{error:?}").contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_file_from_windows_is_read() {
        let text = format!("\u{feff}{}", kubeconfig("", "tokenFile: ''").replace('\n', "\r\n"));
        let config = member_config(text.as_bytes()).unwrap();
        assert_eq!(config.cluster_url, "https://127.0.0.1:1/");
        assert_eq!(config.auth_info.token_file, None);
    }
}
