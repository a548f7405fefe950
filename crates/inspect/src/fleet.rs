//! Reads the host and the members into one view of the fleet.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use confed_api::Problem;
use confed_client::{Cause, Cluster, Query};
use confed_cluster_registry::{StoredMember, cluster_id};
use confed_live::{installation::published, member::MemberApi};
use confed_model::{Kind, MemberName, ObjectKey, Owner, Reason};
use confed_planner::{Installation, Member, Plan, Snapshot, SyncState, active_namespace_labels};
use futures::{StreamExt, stream};

use crate::{
    Error, PropagationRow, Unapplied,
    client::{MemberClient, is_fenced, problem},
    compare::{Comparer, MemberObjects},
    copy_view::CopyView,
    select_members,
};

/// High enough that a few dead members cost one timeout in all, and below the limit on open files.
const MEMBERS_AT_ONCE: usize = 200;

/// Reads the fleet of one installation.
#[derive(Clone)]
pub struct Inspector {
    /// The host cluster.
    pub host: Cluster,
    /// The installation.
    pub installation: Installation,
    /// How long a member may be silent before it counts as unknown.
    pub timeout: Duration,
    /// Called with a line of progress during long work, and with an empty one at its end.
    pub progress: fn(&str),
}

/// Which part of the fleet to read. The default is all of it.
#[derive(Clone, Default)]
pub struct Scope {
    /// Only the Propagations of this namespace, even if it no longer exists.
    pub namespace: Option<String>,
    /// Only this Propagation or ClusterPropagation.
    pub owner: Option<Owner>,
    /// Only this object, and the copies of it. Pruning takes all those, wanted or not.
    pub object: Option<ObjectKey>,
    /// Plans no Propagation outside this namespace, so nothing may be concluded about copies elsewhere.
    pub planned_namespace: Option<String>,
    /// Only these members, unless there are none.
    pub members: Vec<String>,
    /// Only what would change if these objects were applied, and as if they were.
    pub unapplied: Option<Unapplied>,
    /// As if every Propagation had `prune: true`.
    pub always_prune: bool,
    /// In pruning, also the kinds whose deletion takes other data with it.
    pub include_protected: bool,
}

impl Scope {
    /// The one namespace that every copy in scope is in, if there is one.
    pub(crate) fn only_namespace(&self) -> Option<&str> {
        self.owner.as_ref().map_or(self.namespace.as_deref(), Owner::namespace)
    }
}

/// The desired and the live state of the fleet, read at about the same time.
pub struct FleetView {
    pub(crate) snapshot: Snapshot,
    pub(crate) scope: Scope,
    pub(crate) stored: BTreeMap<Owner, PropagationRow>,
    /// The owners that the unapplied objects affect. `None` means all.
    pub(crate) affected: Option<BTreeSet<Owner>>,
    /// The owners whose desired state is not known, and why.
    pub(crate) unresolved: BTreeMap<Owner, String>,
    /// For each rollout, the notes on the files that the unapplied objects would break.
    pub(crate) broken_files: BTreeMap<Owner, Vec<String>>,
    /// The members in scope. One that could not be read has the cause.
    pub(crate) members: BTreeMap<MemberName, Result<(MemberClient, MemberObjects), Problem>>,
}

impl Inspector {
    /// The installation that the operator in `namespace` published, if one has led there.
    pub async fn published(host: &Cluster, namespace: &str) -> Result<Option<Installation>, Error> {
        published(host, namespace).await.map_err(|source| match source.cause() {
            Cause::Forbidden => {
                Error::Forbidden(format!("you may not read the operator's Lease in {namespace}"))
            }
            _ => Error::Host { step: "read the operator's Lease".into(), source },
        })
    }

    /// Reads what is in `scope`. It writes nothing, though it makes dry runs in the members.
    pub async fn read_fleet(&self, scope: Scope) -> Result<FleetView, Error> {
        let mut registered = self.members().await?;
        for member in scope.unapplied.iter().flat_map(|it| &it.members) {
            registered.retain(|stored| stored.name() != member.name());
            registered.push(member.clone());
        }
        let chosen = select_members(&registered, &scope.members, StoredMember::name)?;
        let mut fleet = self.plan(scope, &registered).await?;
        let (host_id, mut clients) =
            futures::join!(cluster_id(&self.host), self.connect_all(&chosen, &registered));
        let is_forbidden = |client: &Result<_, Problem>| {
            client.as_ref().is_err_and(|problem| problem.reason == Reason::SecretUnreadable)
        };
        if !clients.is_empty() && clients.values().all(is_forbidden) {
            let namespace = &self.installation.namespace;
            let message = format!("you may not read the members' credentials in {namespace}");
            return Err(Error::Forbidden(message));
        }

        let selects_namespaces = fleet.snapshot.plans().any(Plan::selects_namespaces);
        let discovering = clients.iter_mut().filter_map(|(name, client)| {
            let facts = fleet.snapshot.member(name.as_str())?.clone();
            Some(discover(facts, client, host_id.as_deref().ok(), selects_namespaces))
        });
        let discovered: Vec<_> = self.for_each_member("Preparing", discovering).await;
        for facts in discovered {
            fleet.snapshot.set_member(facts);
        }
        self.assign_rollouts(&mut fleet).await;

        let reading = clients.into_iter().map(async |(name, client)| {
            let read = async {
                let client = client?;
                let member = fleet.snapshot.member(name.as_str());
                let member = member.ok_or_else(|| Problem::new(Reason::InvalidSpec, ""))?;
                let held = Comparer { fleet: &fleet, member, client: &client }.run().await;
                Ok((client, held.map_err(problem)?))
            };
            (name.clone(), read.await)
        });
        fleet.members = self.for_each_member("Reading", reading).await;
        for (name, _) in fleet.members.iter().filter(|(_, outcome)| outcome.is_err()) {
            if let Some(mut facts) = fleet.snapshot.member(name.as_str()).cloned() {
                facts.unseen = true;
                fleet.snapshot.set_member(facts);
            }
        }
        Ok(fleet)
    }

    /// Runs one piece of `work` for each member, at once. The results come in no order.
    pub(crate) async fn for_each_member<F: Future, C: Default + Extend<F::Output>>(
        &self,
        doing: &str,
        work: impl IntoIterator<Item = F>,
    ) -> C {
        let work = Vec::from_iter(work);
        let (all, done) = (work.len(), Cell::new(0));
        let report = || (self.progress)(&format!("{doing}: {} of {all} members done", done.get()));
        report();
        let results = stream::iter(work).buffer_unordered(MEMBERS_AT_ONCE).inspect(|_| {
            done.set(done.get() + 1);
            report();
        });
        let results = results.collect().await;
        (self.progress)("");
        results
    }
}

/// Adds to `facts` what has to be read from the member: its claim, identity and namespaces.
async fn discover(
    mut facts: Member,
    outcome: &mut Result<MemberClient, Problem>,
    host_id: Option<&str>,
    with_namespaces: bool,
) -> Member {
    let Ok(client) = outcome else { return facts };
    (facts.fenced, facts.is_host) = (is_fenced(&client.claim), host_id == Some(&client.cluster_id));
    if with_namespaces {
        match client.collect(&Query::new(Kind::namespace()).metadata_only()).await {
            Ok(namespaces) => {
                let living = namespaces.iter().filter_map(|namespace| {
                    let name = namespace["metadata"]["name"].as_str()?;
                    Some((name.to_owned(), active_namespace_labels(namespace)?))
                });
                facts.namespaces = Some(living.collect());
            }
            Err(error) if error.cause().is_unreachable() => *outcome = Err(problem(error)),
            // The planner holds whatever depends on namespaces that are not known.
            Err(_) => {}
        }
    }
    facts
}

impl FleetView {
    /// Whether the copies of `owner` are in scope.
    pub(crate) fn covers(&self, owner: &Owner) -> bool {
        let Scope { namespace, owner: only, .. } = &self.scope;
        self.affected.as_ref().is_none_or(|affected| affected.contains(owner))
            && match only {
                Some(only) => only == owner,
                None => namespace.is_none() || namespace.as_deref() == owner.namespace(),
            }
    }

    /// The one namespace that every copy in scope is in, if there is one.
    pub(crate) fn only_namespace(&self) -> Option<&str> {
        let Some(affected) = &self.affected else { return self.scope.only_namespace() };
        let first = affected.first()?.namespace();
        first.filter(|_| affected.iter().all(|owner| owner.namespace() == first))
    }

    /// The plans in scope, by name.
    pub(crate) fn plans(&self) -> impl Iterator<Item = &Plan> {
        let owners = self.stored.keys().filter(|owner| self.covers(owner));
        owners.filter_map(|owner| self.snapshot.plan(owner))
    }

    /// The members that were read.
    pub(crate) fn read(&self) -> impl Iterator<Item = (&Member, &MemberClient, &MemberObjects)> {
        self.members.iter().filter_map(|(name, outcome)| {
            let (client, held) = outcome.as_ref().ok()?;
            Some((self.snapshot.member(name.as_str())?, client, held))
        })
    }

    /// Every key that was compared, in every member.
    pub(crate) fn copies(&self) -> impl Iterator<Item = CopyView<'_>> {
        self.members.keys().flat_map(|name| self.copies_in(name))
    }

    pub(crate) fn copies_in(&self, name: &MemberName) -> impl Iterator<Item = CopyView<'_>> {
        let read = self.snapshot.member(name.as_str()).zip(self.members[name].as_ref().ok());
        read.into_iter().flat_map(move |(member, (_, held))| {
            let view = move |(key, compared)| CopyView { fleet: self, member, held, key, compared };
            held.comparisons.iter().map(view)
        })
    }

    /// The copies in scope that are in one of `states`, by owner.
    pub(crate) fn by_owner(&self, states: &[SyncState]) -> BTreeMap<&Owner, Vec<CopyView<'_>>> {
        let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for view in self.copies() {
            for (owner, state) in &view.compared.states {
                if states.contains(&state.sync_state) && self.covers(owner) {
                    found.entry(owner).or_default().push(view);
                }
            }
        }
        found
    }

    pub(crate) fn stored_problems(&self, owner: &Owner) -> impl Iterator<Item = &Problem> {
        self.stored.get(owner).into_iter().flat_map(|row| &row.status.problems)
    }

    /// What could not be read, in each member.
    pub(crate) fn read_failures(&self) -> impl Iterator<Item = (&MemberName, &Problem)> {
        self.members.iter().flat_map(|(name, outcome)| {
            let problems = match outcome {
                Ok((_, held)) => &held.unread[..],
                Err(problem) => std::slice::from_ref(problem),
            };
            problems.iter().map(move |problem| (name, problem))
        })
    }
}
