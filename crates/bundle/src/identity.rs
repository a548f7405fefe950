//! Which object a manifest describes, and whether it is installed at all.

use confed_manifest::{kind_of, version_of};
use confed_model::{Kind, ObjectKey, text::is_dns_label};
use serde_json::Value;

/// The Helm hooks that belong to an installed release. The others run for a test, a rollback or a delete.
const INSTALL_HOOKS: [&str; 5] =
    ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"];

/// The kind, version and name that a manifest gives.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The key as it is written. Its namespace is empty if the manifest names none.
    pub key: ObjectKey,
    /// The API version, without the group.
    pub version: String,
}

impl Identity {
    /// The error quotes nothing from `object`.
    pub fn of(object: &Value) -> Result<Self, &'static str> {
        let (kind, version) = (kind_of(object), version_of(object));
        let api_version = match kind.group() {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        };
        if object["kind"] != kind.name() || kind.as_str().parse::<Kind>().is_err() {
            return Err("its kind and apiVersion do not name a kind, as Deployment and apps/v1 do");
        }
        if object["apiVersion"] != api_version || !is_dns_label(version) {
            return Err("its apiVersion is not VERSION or GROUP/VERSION");
        }
        let key = ObjectKey::of(&kind, object).filter(|key| !key.name().is_empty());
        let key = key.ok_or("it has no metadata.name; generateName cannot be used in a bundle")?;
        let name = key.name();
        let is_forbidden = |c: char| c == '/' || c == '%' || c.is_control();
        if name.len() > 253 || matches!(name, "." | "..") || name.contains(is_forbidden) {
            return Err("its metadata.name is not a name that Kubernetes takes");
        }
        if !key.namespace().is_empty() && !is_dns_label(key.namespace()) {
            return Err("its metadata.namespace is not the name of a namespace");
        }
        Ok(Self { key, version: version.into() })
    }
}

/// False for a Helm hook that runs only for a test, a rollback or a delete.
pub fn is_installed(object: &Value) -> bool {
    let hooks = object["metadata"]["annotations"]["helm.sh/hook"].as_str();
    hooks.is_none_or(|hooks| {
        hooks.split(',').any(|hook| INSTALL_HOOKS.contains(&hook.trim().to_lowercase().as_str()))
    })
}
