//! confed's resources on the host, with the statuses that the operator stored.

use confed_api::{
    Labels, MemberClusterStatus, PropagationStatus,
    conditions::{self, Condition, HEALTHY, READY},
    member_kind,
};
use confed_client::{Cause, Cluster, Query};
use confed_live::host::{list, policy_kinds};
use confed_model::Owner;
use confed_planner::Policy;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;

/// A MemberCluster as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MemberRow {
    /// Its name.
    pub name: String,
    /// Its labels.
    pub labels: Labels,
    /// Whether its spec says to write nothing.
    pub suspended: bool,
    /// Its status.
    pub status: MemberClusterStatus,
}

impl MemberRow {
    /// The stored `object`.
    pub fn of(object: &Value) -> Self {
        Self {
            name: object["metadata"]["name"].as_str().unwrap_or_default().into(),
            labels: Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default(),
            suspended: object["spec"]["suspend"] == true,
            status: MemberClusterStatus::deserialize(&object["status"]).unwrap_or_default(),
        }
    }

    /// Its Ready condition, if an operator has looked at it.
    pub fn ready(&self) -> Option<&Condition> {
        conditions::find(&self.status.conditions, READY)
    }
}

/// A Propagation or ClusterPropagation, with its status.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PropagationRow {
    /// `Propagation` or `ClusterPropagation`.
    pub kind: &'static str,
    /// Its namespace, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// The generation of its spec.
    pub generation: i64,
    /// Whether its spec says to write nothing.
    pub suspended: bool,
    /// Whether the status was worked out just now, rather than stored by the operator.
    pub live: bool,
    /// Its status. A live one has every member and every problem.
    pub status: PropagationStatus,
}

impl PropagationRow {
    /// The stored `object`.
    pub fn of(object: &Value) -> Self {
        let owner = Policy::owner_of(object);
        Self {
            kind: owner.kind_name(),
            namespace: owner.namespace().map(Into::into),
            name: owner.name().into(),
            generation: object["metadata"]["generation"].as_i64().unwrap_or_default(),
            suspended: object["spec"]["suspend"] == true,
            live: false,
            status: PropagationStatus::deserialize(&object["status"]).unwrap_or_default(),
        }
    }

    /// Its kind and name.
    pub fn owner(&self) -> Owner {
        Owner::new(self.namespace.as_deref(), &self.name)
    }

    /// Whether its status lists fewer members than are placed.
    pub fn is_capped(&self) -> bool {
        self.status.member_counts.is_some_and(|it| it.placed as usize > self.status.members.len())
    }

    /// Whether its status lists `member`, or is capped and so may leave it out.
    pub fn may_place(&self, member: &str) -> bool {
        self.is_capped() || self.status.members.iter().any(|it| it.name == member)
    }

    /// Whether it is Ready with its present spec.
    pub fn is_ready(&self) -> bool {
        self.ready().is_some_and(Condition::is_true)
    }

    /// Its Healthy condition. It has none if it copies only ConfigMaps and Secrets.
    pub fn healthy(&self) -> Option<&Condition> {
        conditions::find(&self.status.conditions, HEALTHY)
            .filter(|_| self.status.observed_generation == Some(self.generation))
    }

    /// Its Ready condition, unless that is about an older spec.
    pub fn ready(&self) -> Option<&Condition> {
        conditions::find(&self.status.conditions, READY)
            .filter(|_| self.status.observed_generation == Some(self.generation))
    }
}

/// As much of confed's resources as the caller may read.
#[derive(Debug)]
pub struct HostResources {
    /// The members by name, if the caller may list them.
    pub members: Option<Vec<MemberRow>>,
    /// The ClusterPropagations and then the Propagations, by name.
    pub propagations: Vec<Value>,
    /// The one namespace whose Propagations were read, if not all were.
    pub namespace: Option<String>,
}

impl HostResources {
    /// Reads the Propagations of `namespace`, or without one of all. A caller who may not read all
    /// gets those of `own`.
    pub async fn read(host: &Cluster, namespace: Option<&str>, own: &str) -> Result<Self, Error> {
        let [namespaced, cluster_wide] = policy_kinds().map(Query::new);
        let propagations = async {
            if namespace.is_none()
                && let Some(all) = if_allowed(host, &namespaced).await?
            {
                return Ok((all, None));
            }
            let namespace = namespace.unwrap_or(own);
            let some = if_allowed(host, &namespaced.clone().in_namespace(namespace)).await?;
            let why = format!("you may not list the Propagations in the namespace {namespace}");
            Ok((some.ok_or(Error::Forbidden(why))?, Some(namespace.to_owned())))
        };
        let members = Query::new(member_kind());
        let (members, cluster_wide, (mut propagations, namespace)) = futures::try_join!(
            if_allowed(host, &members),
            if_allowed(host, &cluster_wide),
            propagations
        )?;
        propagations.extend(cluster_wide.into_iter().flatten());
        propagations.sort_by_cached_key(Policy::owner_of);
        let members = members.map(|members| members.iter().map(MemberRow::of).collect());
        Ok(Self { members, propagations, namespace })
    }

    /// The queries whose objects these records were made from.
    pub fn queries(&self) -> Vec<Query> {
        let [mut namespaced, cluster_wide] = policy_kinds().map(Query::new);
        namespaced.namespace.clone_from(&self.namespace);
        let cluster_scoped =
            self.members.is_some().then(|| [Query::new(member_kind()), cluster_wide]);
        cluster_scoped.into_iter().flatten().chain([namespaced]).collect()
    }
}

/// The members that are `named`, or with no names all. A name that none has is an error.
pub fn select_members<T: Clone>(
    all: &[T],
    named: &[String],
    name: impl Fn(&T) -> &str,
) -> Result<Vec<T>, Error> {
    if let Some(name) = named.iter().find(|named| all.iter().all(|it| name(it) != *named)) {
        return Err(Error::no_such_member(name));
    }
    let is_named = |member: &&T| named.is_empty() || named.iter().any(|it| it == name(member));
    Ok(all.iter().filter(is_named).cloned().collect())
}

async fn if_allowed(host: &Cluster, query: &Query) -> Result<Option<Vec<Value>>, Error> {
    let listed = confed_client::Error::unless(Cause::Forbidden, list(host, query).await);
    listed.map_err(|error| Error::host(format!("list {}s", query.kind.name()), error))
}

/// The resource that `text` names: `propagation/NAME`, `clusterpropagation/NAME`, or a bare name,
/// which is the Propagation in `namespace` if there is one, and else the ClusterPropagation.
pub async fn find_propagation(host: &Cluster, namespace: &str, text: &str) -> Result<Value, Error> {
    let (kind, name) = text.split_once('/').unwrap_or(("", text));
    let scopes: &[_] = match kind.to_lowercase().trim_end_matches(".confed.dev") {
        "" => &[Some(namespace), None],
        "propagation" | "propagations" | "prop" => &[Some(namespace)],
        "clusterpropagation" | "clusterpropagations" | "cprop" => &[None],
        _ => {
            return Err(Error::Refused(format!(
                "{text:?} is not NAME, propagation/NAME or clusterpropagation/NAME; a namespace is given with -n"
            )));
        }
    };
    let mut refusal = None;
    for (position, scope) in scopes.iter().enumerate() {
        let owner = Owner::new(*scope, name);
        let read = host.get(&owner.key()).await;
        match read.map_err(|error| Error::host(format!("read {}", owner.describe()), error)) {
            Ok(Some(object)) => return Ok(object),
            Err(error @ Error::Forbidden(_)) if position == 0 => refusal = Some(error),
            Ok(None) | Err(Error::Forbidden(_)) => {}
            Err(error) => return Err(error),
        }
    }
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    let [namespaced, _] = policy_kinds().map(|kind| Query::new(kind).named(name).metadata_only());
    let elsewhere = list(host, &namespaced).await.unwrap_or_default();
    let hint = match elsewhere.first().and_then(|it| it["metadata"]["namespace"].as_str()) {
        Some(other) => format!("did you mean `{name} -n {other}`?"),
        None => "`confed status` lists them".into(),
    };
    let otherwise = scopes.get(1).map(|scope| Owner::new(*scope, name));
    Err(Error::NoSuchPropagation { sought: Owner::new(scopes[0], name), otherwise, hint })
}
