//! What to list or watch.

use std::time::Duration;

use bytes::Bytes;
use confed_model::{Kind, ObjectKey, Selector};
use http::{HeaderValue, Request, header::ACCEPT};

use crate::{Cluster, Error, Resource, refusal::About, resource::check_name, transport::Reply};

/// Some of the objects of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Query {
    /// Their kind.
    pub kind: Kind,
    /// The API version to speak. `None` is the one that the cluster prefers.
    pub version: Option<String>,
    /// Their namespace. `None` is any; the empty string is only for cluster-scoped kinds.
    pub namespace: Option<String>,
    /// Their name.
    pub name: Option<String>,
    /// Their labels. The empty selector matches all.
    pub labels: Selector,
    /// Leave out all but `apiVersion`, `kind` and `metadata`.
    pub metadata_only: bool,
}

impl Query {
    /// Every object of `kind`.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            version: None,
            namespace: None,
            name: None,
            labels: Selector::default(),
            metadata_only: false,
        }
    }

    /// Just the object `key`.
    pub fn object(key: &ObjectKey) -> Self {
        Self::new(key.kind().clone()).in_namespace(key.namespace()).named(key.name())
    }

    /// In the API version `version`, such as `v1`.
    pub fn at_version(self, version: impl AsRef<str>) -> Self {
        Self { version: Some(version.as_ref().to_owned()), ..self }
    }

    /// Only those in `namespace`.
    pub fn in_namespace(self, namespace: impl AsRef<str>) -> Self {
        Self { namespace: Some(namespace.as_ref().to_owned()), ..self }
    }

    /// Only those called `name`.
    pub fn named(self, name: impl AsRef<str>) -> Self {
        Self { name: Some(name.as_ref().to_owned()), ..self }
    }

    /// Only those that `selector` matches. The empty selector matches all.
    pub fn labelled(self, selector: &Selector) -> Self {
        Self { labels: selector.clone(), ..self }
    }

    /// Only those that also have the label `key`, with `value` or else with any value.
    pub fn with_label(self, key: &str, value: Option<&str>) -> Self {
        Self { labels: self.labels.and(key, value), ..self }
    }

    /// Only their metadata. A Secret's annotations can still hold its values.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Starts a list or a watch, with the selectors and `parameters`. It accepts the media type
    /// `metadata` if only metadata is wanted.
    pub(crate) async fn send(
        &self,
        cluster: &Cluster,
        resource: &Resource,
        parameters: &[(&str, &str)],
        metadata: &'static str,
        timeout: Duration,
    ) -> Result<Reply, Error> {
        let path = self.path(resource, parameters)?;
        let mut request = Request::new(Bytes::new());
        let accepted = if self.metadata_only { metadata } else { "application/json" };
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(accepted));
        let reply = cluster.transport().request(&path, request, timeout, About::kind(&self.kind));
        reply.await.inspect_err(|error| cluster.discovery().note(&self.kind, error))
    }

    fn path(&self, resource: &Resource, parameters: &[(&str, &str)]) -> Result<String, Error> {
        let path = resource.path(self.namespace.as_deref(), None)?;
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(parameters);
        if let Some(name) = &self.name {
            check_name(name)?;
            let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            query.append_pair("fieldSelector", &format!("metadata.name={name}"));
        }
        if self.labels != Selector::default() {
            query.append_pair("labelSelector", &self.labels.to_string());
        }
        Ok(format!("{path}?{}", query.finish()))
    }
}
