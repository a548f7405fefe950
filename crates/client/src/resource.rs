//! Where a kind lives in a cluster's API, and the paths that follow from it.

use confed_model::Kind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{Cause, Error};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// How one cluster serves a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// The kind.
    pub kind: Kind,
    /// The API version without its group, such as `v1`.
    pub version: String,
    /// The name in URLs and RBAC rules, such as `configmaps`.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
}

impl Resource {
    /// The value of its objects' `apiVersion`, such as `apps/v1`.
    pub fn api_version(&self) -> String {
        match self.kind.group() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The path of a collection or an object. No namespace is all of them, and the empty one is
    /// that of cluster-scoped objects.
    pub(crate) fn path(
        &self,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<String, Error> {
        let mut path = group_path(self.kind.group(), Some(&self.version))?;
        match (namespace, self.namespaced) {
            (None, _) | (Some(""), false) => {}
            (Some(""), true) => return Err(self.wrong_scope("needs a namespace")),
            (Some(_), false) => {
                return Err(self.wrong_scope("is cluster-scoped and has no namespace"));
            }
            (Some(namespace), true) => {
                path.push_str("/namespaces");
                push_segment(&mut path, namespace)?;
            }
        }
        push_segment(&mut path, &self.plural)?;
        if let Some(name) = name {
            push_segment(&mut path, name)?;
        }
        Ok(path)
    }

    /// Sets `apiVersion` and `kind`, which list items lack and metadata-only objects misstate.
    pub(crate) fn stamp(&self, object: &mut Value) {
        if let Some(fields) = object.as_object_mut()
            && fields.get("kind").is_none_or(|kind| kind != self.kind.name())
        {
            fields.insert("apiVersion".to_owned(), self.api_version().into());
            fields.insert("kind".to_owned(), self.kind.name().into());
        }
    }

    fn wrong_scope(&self, fault: &str) -> Error {
        Error::new(Cause::Invalid, format!("the kind {} {fault}", self.kind))
    }
}

/// The path of an API group, or of one of its versions.
pub(crate) fn group_path(group: &str, version: Option<&str>) -> Result<String, Error> {
    let mut path = String::with_capacity(128);
    if group.is_empty() {
        path.push_str("/api");
    } else {
        path.push_str("/apis");
        push_segment(&mut path, group)?;
    }
    if let Some(version) = version {
        push_segment(&mut path, version)?;
    }
    Ok(path)
}

/// Refuses what Kubernetes refuses in any name. Escaping those is not enough, because servers and
/// proxies decode a path before they split it.
pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        let rule = "it may not be empty, . or .., nor contain / or %";
        return Err(Error::new(Cause::Invalid, format!("{name:?} is not a valid name: {rule}")));
    }
    Ok(())
}

fn push_segment(path: &mut String, segment: &str) -> Result<(), Error> {
    check_name(segment)?;
    path.push('/');
    path.extend(utf8_percent_encode(segment, ESCAPED));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roles(namespaced: bool) -> Resource {
        let (version, plural) = ("v1".to_owned(), "roles".to_owned());
        Resource { kind: Kind::new("rbac", "Role"), version, plural, namespaced }
    }

    #[test]
    fn no_name_can_alter_the_path() {
        for bad in ["", ".", "..", "../secrets/a", "a/status", "a%2Fb"] {
            assert!(roles(true).path(Some("shop"), Some(bad)).is_err(), "{bad}");
            assert!(roles(true).path(Some(bad), Some("a")).is_err(), "{bad}");
        }
        assert_eq!(
            roles(true).path(Some("shop"), Some("a:b?c#d e")).unwrap(),
            "/apis/rbac/v1/namespaces/shop/roles/a%3Ab%3Fc%23d%20e"
        );
    }

    #[test]
    fn a_namespaced_request_cannot_reach_a_cluster_scoped_object() {
        assert!(roles(false).path(Some("shop"), Some("a")).is_err());
        assert_eq!(roles(false).path(Some(""), Some("a")).unwrap(), "/apis/rbac/v1/roles/a");
    }
}
