//! What planning needs to know about a member.

use std::collections::BTreeMap;

use confed_api::{AllowedNamespaces, Labels, MemberCluster, Problem, Reason, Target};
use confed_model::{MemberName, ObjectKey};
use jiff::Timestamp;

use crate::Windows;

/// One member.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Its name.
    pub name: MemberName,
    /// The labels of its MemberCluster.
    pub labels: Labels,
    /// The annotations of its MemberCluster.
    pub annotations: Labels,
    /// Whose Propagations may reach it.
    pub allowed_namespaces: Option<AllowedNamespaces>,
    /// The only namespaces in which it takes copies. Empty means the whole cluster.
    pub confined_to: Vec<String>,
    /// Its MemberCluster says to write nothing.
    pub suspended: bool,
    /// When changes may reach it.
    pub windows: Windows,
    /// Why changes wait, while its windows are closed: see [`closure`](Self::closure).
    pub closed: Option<Problem>,
    /// Its claim is not this host's, so nothing may be written.
    pub fenced: bool,
    /// It is the host itself.
    pub is_host: bool,
    /// Its copies have never been listed.
    pub unseen: bool,
    /// Its namespaces that are not terminating, with their labels. `None` while they are not known.
    pub namespaces: Option<BTreeMap<String, Labels>>,
}

impl Member {
    /// The member as its resource describes it, before anything is known from inside it.
    pub fn new(resource: &MemberCluster) -> Self {
        let metadata = &resource.metadata;
        Self {
            name: metadata.name.as_deref().unwrap_or_default().into(),
            labels: metadata.labels.clone().unwrap_or_default(),
            annotations: metadata.annotations.clone().unwrap_or_default(),
            allowed_namespaces: resource.spec.allowed_namespaces.clone(),
            confined_to: resource.spec.namespaces.clone(),
            suspended: resource.spec.suspend,
            windows: Windows::new(&resource.spec.windows),
            closed: None,
            fenced: false,
            is_host: false,
            unseen: false,
            namespaces: None,
        }
    }

    /// The member as `resource` now describes it, with what was known from inside it.
    pub fn updated(&self, resource: &MemberCluster) -> Self {
        Self {
            closed: self.closed.clone(),
            fenced: self.fenced,
            is_host: self.is_host,
            unseen: self.unseen,
            namespaces: self.namespaces.clone(),
            ..Self::new(resource)
        }
    }

    /// Why changes wait at `now`, if its windows are closed then.
    pub fn closure(&self, now: Timestamp) -> Option<Problem> {
        let opening = Windows::opening(&[&self.windows], now);
        (opening != Some(now)).then(|| self.windows.explain("the MemberCluster", opening))
    }

    /// The member, open or closed as it is at `now`.
    pub fn at(self, now: Timestamp) -> Self {
        Self { closed: self.closure(now), ..self }
    }

    /// The member without its namespaces, which can be many.
    pub fn without_namespaces(&self) -> Self {
        crate::rollout::Profile::of(self).apply_to(self)
    }

    /// Why nothing may be written to the member, if so.
    pub fn why_read_only(&self) -> Option<Problem> {
        if self.fenced {
            // The cause may be another host, a restore or a missing right, each with its own remedy.
            let message = "this host does not hold the member's claim; `confed doctor` says why";
            return Some(Problem::new(Reason::NotClaimed, message));
        }
        let message = "the MemberCluster is suspended, so nothing is written";
        self.suspended.then(|| Problem::new(Reason::MemberSuspended, message))
    }

    /// Fails if `key` is outside the namespaces that the member is confined to.
    pub fn admit(&self, key: &ObjectKey) -> Result<(), Problem> {
        let names = &self.confined_to;
        if names.is_empty() || names.iter().any(|name| name == key.namespace()) {
            return Ok(());
        }
        let message = match key.namespace() {
            "" => "the member's spec.namespaces shuts out what is cluster-scoped".to_owned(),
            name => format!("the member's spec.namespaces does not take in {name}"),
        };
        Err(Problem::new(Reason::NamespaceNotAllowed, message))
    }

    /// Whether `target` takes in this namespace. `None` while that is not known.
    pub(crate) fn is_targeted(&self, target: &Target, namespace: &str) -> Option<bool> {
        if target.namespaces.iter().any(|named| named == namespace) {
            return Some(true);
        }
        let Some(selector) = &target.namespace_selector else { return Some(false) };
        let labels = self.namespaces.as_ref()?.get(namespace);
        Some(labels.is_some_and(|labels| selector.matches(labels)))
    }

    /// The namespaces that `target` is known to take in. One may come twice.
    pub(crate) fn targeted<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a str> {
        let selected = (self.namespaces.iter().flatten()).filter(|(_, labels)| {
            target.namespace_selector.as_ref().is_some_and(|selector| selector.matches(labels))
        });
        target.namespaces.iter().chain(selected.map(|(name, _)| name)).map(String::as_str)
    }
}
