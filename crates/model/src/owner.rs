//! Who a copy belongs to.

use std::{fmt, sync::Arc};

use crate::{Kind, ObjectKey};

/// A Propagation or a ClusterPropagation, by name.
///
/// It is written `shop/web` for a Propagation and `web` for a ClusterPropagation.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[debug("{self}")]
pub struct Owner(Arc<Names>);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Names {
    namespace: Option<Box<str>>,
    name: Box<str>,
}

impl Owner {
    /// The Propagation `name` in `namespace`, or with no namespace the ClusterPropagation `name`.
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        let namespace = namespace.filter(|namespace| !namespace.is_empty()).map(Into::into);
        Self(Arc::new(Names { namespace, name: name.into() }))
    }

    /// Reads what [`Display`](fmt::Display) wrote.
    pub fn parse(text: &str) -> Self {
        match text.split_once('/') {
            Some((namespace, name)) => Self::new(Some(namespace), name),
            None => Self::new(None, text),
        }
    }

    /// The namespace of a Propagation; `None` for a ClusterPropagation.
    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// The resource's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// `Propagation` or `ClusterPropagation`.
    pub fn kind_name(&self) -> &'static str {
        if self.namespace().is_some() { "Propagation" } else { "ClusterPropagation" }
    }

    /// Whether a clone of it is alive, which a pool of shared values needs to know.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The resource's key on the host.
    pub fn key(&self) -> ObjectKey {
        let kind = Kind::new(crate::marks::GROUP, self.kind_name());
        ObjectKey::new(kind, self.namespace().unwrap_or_default(), self.name())
    }

    /// The owner with its kind, for messages: `Propagation shop/web`.
    pub fn describe(&self) -> String {
        format!("{} {self}", self.kind_name())
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{namespace}/{}", self.name()),
            None => f.write_str(self.name()),
        }
    }
}
