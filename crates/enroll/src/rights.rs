//! The rights that confed needs in a member, and nothing more.

use std::{collections::BTreeSet, fmt};

use confed_api::MemberCluster;
use confed_client::{Cause, Cluster};
use confed_cluster_registry::{MEMBER_NAMESPACE, claim_name};
use confed_model::Kind;
use confed_planner::is_built_in;
use futures::future::try_join_all;
use k8s_openapi::api::{
    authorization::v1::SelfSubjectAccessReview,
    rbac::v1::{ClusterRole, PolicyRule},
};
use kube::ResourceExt;
use serde_json::Value;

use crate::error::{During, Error};

/// The API group of roles and bindings.
pub const RBAC: &str = "rbac.authorization.k8s.io";

/// Annotation on a MemberCluster that was joined with the rights to restart workloads.
pub(crate) const RESTARTS_WORKLOADS: &str = "confed.dev/restart-workloads";

/// Annotation on a MemberCluster: the kinds that it was joined with `--consumer-kind` for, with commas.
pub(crate) const CONSUMER_KINDS: &str = "confed.dev/consumer-kinds";

const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["create", "update", "patch", "delete"];
const PVCS: &str = "persistentvolumeclaims";
const WORKLOADS: [&str; 3] = ["deployments", "statefulsets", "daemonsets"];

/// What confed is to do in a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// The installation's name.
    pub federation: String,
    /// The kinds to copy, besides ConfigMap and Secret.
    pub kinds: Vec<Kind>,
    /// Keep a FlowSchema and a priority level.
    pub flow_control: bool,
    /// Restart the workloads that consume a copy.
    pub restart_workloads: bool,
    /// The custom kinds that are judged and restarted like the built-in workloads.
    pub consumer_kinds: Vec<Kind>,
    /// The only namespaces to work in. Empty means the whole cluster.
    pub namespaces: Vec<String>,
}

/// Permission for one verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Right {
    /// The namespace, or `None` for the whole cluster.
    pub namespace: Option<String>,
    /// The API group, empty for the core group.
    pub group: String,
    /// The resource, perhaps with a subresource: `serviceaccounts/token`.
    pub resource: String,
    /// The one object, or `None` for all.
    pub name: Option<String>,
    /// The verb.
    pub verb: String,
}

impl Access {
    /// Access for `federation` to copy ConfigMaps, Secrets and `kinds`.
    pub fn new(federation: &str, kinds: &[Kind]) -> Self {
        Self { federation: federation.to_owned(), kinds: kinds.to_vec(), ..Self::default() }
    }

    /// What `member` needs, by its spec and by how it was joined.
    pub fn of_member(federation: &str, kinds: &[Kind], member: &MemberCluster) -> Self {
        let consumers = member.annotations().get(CONSUMER_KINDS).map_or("", String::as_str);
        Self {
            consumer_kinds: consumers.split(',').filter_map(|it| it.parse().ok()).collect(),
            flow_control: member.spec.flow_control,
            namespaces: member.spec.namespaces.clone(),
            restart_workloads: member.annotations().contains_key(RESTARTS_WORKLOADS),
            ..Self::new(federation, kinds)
        }
    }

    /// The name of the service account, and of most else that confed has in a member.
    pub(crate) fn account(&self) -> String {
        format!("confed-{}", self.federation)
    }

    /// The rights that any credentials for `member` need, sorted.
    ///
    /// A kind that the member does not serve yet is looked up on `host`.
    pub async fn rights(&self, host: &Cluster, member: &Cluster) -> Result<Vec<Right>, Error> {
        let is_confined = !self.namespaces.is_empty();
        let mut rights = Rights { all: BTreeSet::new(), namespaces: &self.namespaces };
        for kind in [Kind::config_map(), Kind::secret()].iter().chain(&self.kinds) {
            if is_confined && member.resource(kind, None).await.is_ok_and(|it| !it.namespaced) {
                continue;
            }
            let (group, plural) = (kind.group(), &plural(kind, host, member).await?);
            rights.add(group, plural, &[READ, WRITE].concat());
            match (group, kind.name()) {
                // RBAC lets no one grant more than they hold, unless they have these two verbs.
                (RBAC, "Role" | "ClusterRole") => rights.add(RBAC, plural, &["escalate"]),
                (RBAC, "ClusterRoleBinding") => rights.add(RBAC, "clusterroles", &["bind"]),
                (RBAC, "RoleBinding") => {
                    rights.add(RBAC, "clusterroles", &["bind"]);
                    rights.add(RBAC, "roles", &["bind"]);
                }
                _ => {}
            }
            let scalable = ["Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"];
            // A custom kind may have a scale subresource.
            if group == "apps" && scalable.contains(&kind.name()) || !is_built_in(kind) {
                rights.add("autoscaling", "horizontalpodautoscalers", &["list"]);
            }
        }
        if is_confined {
            for name in &self.namespaces {
                rights.add_at(None, "", "namespaces", Some(name), READ);
            }
            // Its UID is the cluster's ID.
            rights.add_at(None, "", "namespaces", Some("kube-system"), &["get"]);
        } else {
            rights.add("", "namespaces", &[READ, &["create"]].concat());
        }
        // Any copy may own PersistentVolumeClaims, which its delete must leave behind.
        rights.add("", PVCS, &["list"]);
        // A rollout judges a change by the workloads that consume it.
        for workload in WORKLOADS {
            rights.add("apps", workload, READ);
        }
        for kind in &self.consumer_kinds {
            let patch: &[_] = if self.restart_workloads { &["patch"] } else { &[] };
            rights.add(kind.group(), &plural(kind, host, member).await?, &[READ, patch].concat());
        }
        rights.add("", "pods", READ);
        // A StatefulSet does not replace a pod that never became ready, so a rollback has to.
        if self.restart_workloads || self.kinds.contains(&Kind::new("apps", "StatefulSet")) {
            rights.add("", "pods", &["delete"]);
        }
        if self.restart_workloads {
            for workload in WORKLOADS {
                rights.add("apps", workload, &["patch"]);
            }
            rights.add("apps", "replicasets", READ);
            rights.add("apps", "controllerrevisions", READ);
            rights.add("", "events", &["create"]);
        }
        // RBAC cannot limit `create` to a name.
        if self.flow_control {
            let (group, name) = ("flowcontrol.apiserver.k8s.io", self.account());
            for resource in ["flowschemas", "prioritylevelconfigurations"] {
                rights.add_at(None, group, resource, None, &["create"]);
                rights.add_at(None, group, resource, Some(&name), &["get", "update", "delete"]);
            }
        }
        let (namespace, group) = (Some(MEMBER_NAMESPACE), "coordination.k8s.io");
        let claim = claim_name(&self.federation);
        rights.add_at(namespace, group, "leases", None, &["create"]);
        let verbs = [READ, &["update", "delete"]].concat();
        rights.add_at(namespace, group, "leases", Some(&claim), &verbs);
        Ok(Vec::from_iter(rights.all))
    }

    /// Whether copies are kept right without `right`: it serves to check or recover workloads in a
    /// rollout, or to find the PersistentVolumeClaims that a built-in kind owns.
    pub fn is_optional(&self, right: &Right) -> bool {
        let is_copied = |kind: &Kind| format!("{}s", kind.name().to_lowercase()) == right.resource;
        if right.resource == PVCS {
            return self.kinds.iter().all(|kind| is_built_in(kind) && !is_copied(kind));
        }
        let watches = WORKLOADS.contains(&right.resource.as_str()) || right.resource == "pods";
        watches
            && !self.kinds.iter().any(is_copied)
            && (!self.restart_workloads || right.verb == "delete")
    }

    /// What the service account that join makes needs besides: to renew its own token, and to
    /// remove itself when the member is unjoined.
    pub fn account_rights(&self) -> Vec<Right> {
        let (mut rights, account) = (Rights::default(), self.account());
        let (namespace, name) = (Some(MEMBER_NAMESPACE), Some(account.as_str()));
        rights.add_at(namespace, "", "serviceaccounts/token", name, &["create"]);
        rights.add_at(namespace, "", "serviceaccounts", name, &["get", "delete"]);
        rights.add_at(None, RBAC, "clusterroles", name, &["get", "delete"]);
        Vec::from_iter(rights.all)
    }
}

async fn plural(kind: &Kind, host: &Cluster, member: &Cluster) -> Result<String, Error> {
    let resource = match member.resource(kind, None).await {
        Err(error) if error.cause() == Cause::KindMissing => host.resource(kind, None).await,
        found => found,
    };
    match resource {
        // A bundle may bring its CRD later.
        Err(error) if error.cause() == Cause::KindMissing && kind.group().contains('.') => {
            Ok(plural_in_chart(kind, host).await)
        }
        Err(error) if error.cause() == Cause::KindMissing => Err(Error::Unusable(format!(
            "neither the member nor the host serves the kind {kind}; `kubectl api-resources` lists \
             those that --allow-kind takes, as KIND.GROUP"
        ))),
        found => Ok(found.during(format!("look up the kind {kind}"))?.plural.to_string()),
    }
}

/// The resource that the chart has for a custom kind: the regular plural, unless its values gave another.
async fn plural_in_chart(kind: &Kind, host: &Cluster) -> String {
    let name = kind.name().to_lowercase();
    let regular = match name.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "z", "ch", "sh"].iter().any(|end| name.ends_with(end)) => {
            format!("{name}es")
        }
        _ => format!("{name}s"),
    };
    let role = host.api::<ClusterRole>("").get("confed:operator").await.ok().flatten();
    let kinds = role.as_ref().and_then(|role| role.annotations().get("confed.dev/kinds"));
    let kinds: Value = kinds.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    kinds[kind.as_str()]["resource"].as_str().map_or(regular, Into::into)
}

#[derive(Default)]
struct Rights<'a> {
    all: BTreeSet<Right>,
    namespaces: &'a [String],
}

impl Rights<'_> {
    /// Adds rights in each of the namespaces, or if there are none, in the whole cluster.
    fn add(&mut self, group: &str, resource: &str, verbs: &[&str]) {
        if self.namespaces.is_empty() {
            self.add_at(None, group, resource, None, verbs);
        }
        for namespace in self.namespaces {
            self.add_at(Some(namespace), group, resource, None, verbs);
        }
    }

    fn add_at(
        &mut self,
        namespace: Option<&str>,
        group: &str,
        resource: &str,
        name: Option<&str>,
        verbs: &[&str],
    ) {
        self.all.extend(verbs.iter().map(|&verb| Right {
            namespace: namespace.map(str::to_owned),
            group: group.to_owned(),
            resource: resource.to_owned(),
            name: name.map(str::to_owned),
            verb: verb.to_owned(),
        }));
    }
}

/// Those of `rights` that the credentials of `member` do not have. It asks, and changes nothing.
pub async fn missing_rights(member: &Cluster, rights: &[Right]) -> Result<Vec<Right>, Error> {
    let answers = try_join_all(rights.iter().map(async |right| {
        let answer = member.api("").save(&right.review()).await;
        let answer = answer.during("review the rights in the member")?;
        Ok::<_, Error>((!answer.status.is_some_and(|it| it.allowed)).then(|| right.clone()))
    }));
    Ok(answers.await?.into_iter().flatten().collect())
}

impl Right {
    fn review(&self) -> SelfSubjectAccessReview {
        let mut path = self.resource.split('/').map(str::to_owned);
        let mut review = SelfSubjectAccessReview::default();
        let wanted = review.spec.resource_attributes.insert(Default::default());
        wanted.namespace = self.namespace.clone();
        wanted.group = Some(self.group.clone());
        (wanted.resource, wanted.subresource) = (path.next(), path.next());
        wanted.name = self.name.clone();
        wanted.verb = Some(self.verb.clone());
        review
    }

    /// Adds the right to the `rules` of a Role or ClusterRole, unless it is there.
    pub(crate) fn grant_in(&self, rules: &mut Vec<PolicyRule>) {
        let wanted = PolicyRule {
            api_groups: Some(vec![self.group.clone()]),
            resources: Some(vec![self.resource.clone()]),
            resource_names: self.name.clone().map(|name| vec![name]),
            verbs: vec![self.verb.clone()],
            non_resource_urls: None,
        };
        let is_same_target =
            |it: &PolicyRule| *it == PolicyRule { verbs: it.verbs.clone(), ..wanted.clone() };
        match rules.iter_mut().find(|it| is_same_target(it)) {
            Some(rule) if rule.verbs.contains(&self.verb) => {}
            Some(rule) => rule.verbs.extend(wanted.verbs),
            None => rules.push(wanted),
        }
    }
}

/// As in `update leases.coordination.k8s.io "confed-claim-default" in confed-system`.
impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        if let Some(name) = &self.name {
            write!(f, " {name:?}")?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}
