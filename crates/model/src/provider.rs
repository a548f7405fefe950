//! Where the metric checks of rollouts may ask. Only an administrator names a provider.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The providers, by name.
pub type MetricProviders = BTreeMap<String, MetricProvider>;

/// A server with the query API of Prometheus: at a `url`, or behind a `service` in each member.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MetricProvider {
    /// The URL to which `/api/v1/query` is added.
    pub url: Option<String>,
    /// A Secret in the operator's namespace, with the credentials for `url`.
    pub secret_name: Option<String>,
    /// The Service in each member, which is reached through the member's API server.
    pub service: Option<ProviderService>,
    /// The host namespaces whose Propagations may ask it. `*` is all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

/// A Service in a member.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderService {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The number or the name of its port.
    #[serde(deserialize_with = "number_or_name")]
    pub port: String,
    /// `http`, which is the default, or `https`.
    pub scheme: Option<String>,
    /// What comes before `/api/v1/query`.
    pub path: Option<String>,
}

fn number_or_name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(input)? {
        Value::String(name) => name,
        // Tools that pass through floating point write 9090 as 9090.0.
        other => other.as_f64().map(|number| number.to_string()).unwrap_or_default(),
    })
}

impl MetricProvider {
    /// Whether a Propagation in `namespace` may ask it. A ClusterPropagation has none, and always may.
    pub fn allows(&self, namespace: Option<&str>) -> bool {
        namespace.is_none_or(|own| self.namespaces.iter().any(|it| it == "*" || it == own))
    }
}

impl ProviderService {
    /// Its name in the path of `services/proxy`, and so in an RBAC rule.
    pub fn proxy_name(&self) -> String {
        let scheme = if self.scheme.as_deref() == Some("https") { "https:" } else { "" };
        format!("{scheme}{}:{}", self.name, self.port)
    }
}
