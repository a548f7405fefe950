//! `KIND/NAME`, as kubectl takes it.

use std::{collections::BTreeSet, str::FromStr};

use anyhow::{Context as _, bail};
use confed_client::{Cause, Error};
use confed_model::{Kind, ObjectKey};
use itertools::Itertools;

use crate::context::Context;

const SHORT_NAMES: [(&str, &str); 12] = [
    ("cj", "cronjob"),
    ("cm", "configmap"),
    ("crd", "customresourcedefinition"),
    ("deploy", "deployment"),
    ("ds", "daemonset"),
    ("ing", "ingress"),
    ("ns", "namespace"),
    ("pv", "persistentvolume"),
    ("pvc", "persistentvolumeclaim"),
    ("sa", "serviceaccount"),
    ("sts", "statefulset"),
    ("svc", "service"),
];

/// An object on the host, before its kind is looked up.
#[derive(Clone, Debug)]
pub(crate) struct ObjectName {
    kind: String,
    name: String,
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [kind, name] if !kind.is_empty() && !name.is_empty() => {
                Ok(Self { kind: kind.into(), name: name.into() })
            }
            _ => Err("write KIND/NAME, such as configmap/app, and give its namespace with -n"),
        }
    }
}

impl From<&ObjectKey> for ObjectName {
    fn from(key: &ObjectKey) -> Self {
        Self { kind: key.kind().to_string(), name: key.name().into() }
    }
}

impl ObjectName {
    /// Its key, if its kind is one of `kinds`.
    pub(crate) async fn key(
        &self,
        context: &Context,
        kinds: &BTreeSet<Kind>,
    ) -> anyhow::Result<ObjectKey> {
        let kind = self.kind_among(kinds)?;
        // The host need not serve the kind of an object in a bundle.
        let resource = Error::unless(Cause::KindMissing, context.host.resource(kind, None).await);
        let resource = resource.with_context(|| format!("cannot look {kind} up on the host"))?;
        let namespaced = resource.is_none_or(|resource| resource.namespaced);
        let namespace = if namespaced { &context.namespace } else { "" };
        Ok(ObjectKey::new(kind.clone(), namespace, &self.name))
    }

    fn kind_among<'a>(&self, kinds: &'a BTreeSet<Kind>) -> anyhow::Result<&'a Kind> {
        let text = self.kind.to_lowercase();
        let (word, group) = text.split_once('.').unwrap_or((&text, ""));
        let word = SHORT_NAMES.iter().find(|(short, _)| *short == word).map_or(word, |it| it.1);
        let is_meant = |kind: &&Kind| {
            let name = kind.name().to_lowercase();
            let is_plural = matches!(word.strip_prefix(&name), Some("s" | "es"))
                || word.strip_suffix("ies") == Some(name.trim_end_matches('y'));
            (name == word || is_plural) && (group.is_empty() || group == kind.group())
        };
        let meant: Vec<_> = kinds.iter().filter(is_meant).collect();
        let (given, all) = (&self.kind, kinds.iter().join(", "));
        match meant[..] {
            [kind] => Ok(kind),
            [] => bail!("{given:?} is not a kind that confed copies here; those are {all}"),
            _ => bail!("{given:?} is ambiguous; write one of {}", meant.iter().join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(text: &str) -> Result<String, String> {
        let kinds = ["ConfigMap", "Deployment.apps", "NetworkPolicy.a.io", "NetworkPolicy.b.io"];
        let kinds = kinds.map(|kind| kind.parse().unwrap()).into();
        let name: ObjectName = format!("{text}/x").parse().unwrap();
        name.kind_among(&kinds).map(Kind::to_string).map_err(|error| error.to_string())
    }

    #[test]
    fn a_kind_is_found_by_each_of_kubectls_spellings() {
        for text in ["cm", "configmap", "ConfigMap", "configmaps"] {
            assert_eq!(kind(text).unwrap(), "ConfigMap");
        }
        assert_eq!(kind("deploy.apps").unwrap(), "Deployment.apps");
        assert_eq!(kind("networkpolicies.b.io").unwrap(), "NetworkPolicy.b.io");
        assert!(kind("networkpolicy").unwrap_err().contains("ambiguous"));
        assert!(kind("pod").unwrap_err().contains("those are ConfigMap, Deployment.apps"));
    }
}
