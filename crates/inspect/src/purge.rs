//! Emptying a member of this federation's copies, before it is unjoined.

use std::{collections::BTreeSet, time::Duration};

use confed_api::{MemberCluster, Problem, member_key};
use confed_client::{Cause, Cluster};
use confed_cluster_registry::StoredMember;
use confed_model::{Kind, MemberName, ObjectKey, Reason};
use confed_planner::{Member, copy::observe};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Error, Inspector, Leader, PruneCandidate, PruneList,
    client::{MemberClient, check_unique, is_fenced},
    compare::copies_query,
    delete::delete,
};

/// Annotation on a MemberCluster: the generation at which a purge suspended it. One that was cut
/// short can be run again, until someone else changes the spec.
const PURGING: &str = "confed.dev/purging";

/// A write that was on its way when the member was suspended can still land after the first round.
const ROUNDS: usize = 3;
const POLL: Duration = Duration::from_millis(100);

/// A member that can be emptied.
pub struct Purge {
    inspector: Inspector,
    name: MemberName,
    client: MemberClient,
    /// The kinds that it searches.
    pub kinds: BTreeSet<Kind>,
    include_protected: bool,
}

impl Inspector {
    /// Reaches the member `name`, `through` the caller's own client or with the stored credentials.
    /// It is refused if this host may not write there. It searches the allowed kinds and `more_kinds`.
    pub async fn purge(
        &self,
        name: &str,
        through: Option<Cluster>,
        more_kinds: &[Kind],
        include_protected: bool,
    ) -> Result<Purge, Error> {
        let all = self.members().await?;
        let member = all.iter().find(|member| member.name() == name);
        let member = member.ok_or_else(|| Error::no_such_member(name))?;
        let checked = async {
            let (client, resource) = (self.connect(member, through).await?, &member.member);
            if member.known_cluster_id().is_some_and(|id| id != client.cluster_id) {
                let why = "the credentials lead to another cluster";
                return Err(Problem::new(Reason::WrongCluster, why));
            }
            check_unique(member, &client.cluster_id, &all, [member])?;
            if member.known_cluster_id().is_none() {
                let why = "it is not known which cluster it is until an operator has reached it";
                return Err(Problem::new(Reason::UnknownCluster, why));
            }
            let mut facts = Member::new(resource);
            facts.fenced = is_fenced(&client.claim);
            let purged_at = facts.annotations.get(PURGING).and_then(|it| it.parse().ok());
            facts.suspended &= purged_at != resource.metadata.generation;
            facts.why_read_only().map_or(Ok(client), Err)
        };
        let client = checked.await.map_err(|Problem { message, .. }| {
            let remedy = "without --purge it is unjoined as it is";
            Error::Refused(format!("cannot purge {name}: {message}; {remedy}"))
        })?;
        // A misspelt kind must not pass for one that has no copies.
        for kind in more_kinds {
            let refused =
                |error| Error::Refused(format!("cannot search {name} for {kind}: {error}"));
            client.is_namespaced(kind).await.map_err(refused)?;
        }
        let kinds = self.installation.allowed_kinds.iter().chain(more_kinds).cloned().collect();
        Ok(Purge { inspector: self.clone(), name: name.into(), client, kinds, include_protected })
    }
}

impl Purge {
    /// Every copy of those kinds in the member, wanted or not.
    pub async fn prune_list(&self) -> Result<PruneList, Error> {
        let installation = &self.inspector.installation;
        let (name, protected) = (&self.name, self.include_protected);
        let mut list = PruneList::default();
        for kind in &self.kinds {
            let each = |object: Value| {
                let Some(key) = ObjectKey::of(kind, &object) else { return };
                let copy = observe(&installation.federation, &key, object);
                let Some(copy) = copy.filter(|copy| !copy.terminating) else { return };
                let candidate = PruneCandidate::new(name, &key, &copy, Reason::Purge, protected);
                list.candidates.push(candidate);
            };
            let query = copies_query(&installation.federation, kind).metadata_only();
            if let Err(error) = self.client.list(&query, each).await
                && error.cause() != Cause::KindMissing
            {
                return Err(Error::Refused(format!("cannot list {kind} in {name}: {error}")));
            }
        }
        Ok(list)
    }

    /// Suspends the member, so that the operator puts nothing back, and deletes its copies.
    /// Returns how many those were. After an error the member stays suspended.
    pub async fn run(&self) -> Result<usize, Error> {
        self.check_claim().await?;
        self.suspend().await?;
        let (mut deleted, mut cause) = (0, "something keeps writing copies there".to_owned());
        for round in 0..=ROUNDS {
            let list = self.prune_list().await?;
            let deletable: Vec<_> = list.deletable().collect();
            if deletable.is_empty() {
                return Ok(deleted);
            }
            if round == ROUNDS {
                break;
            }
            self.check_claim().await?;
            let work = [delete(&self.client, deletable)];
            let outcomes: Vec<_> = self.inspector.for_each_member("Deleting", work).await;
            for (key, outcome) in outcomes.into_iter().flatten() {
                match outcome {
                    Ok(()) => deleted += 1,
                    Err(error) => cause = format!("cannot delete {key}: {error}"),
                }
            }
        }
        Err(Error::Refused(format!("{} still has copies: {cause}", self.name)))
    }

    /// Another host may have taken the member over since it was reached.
    async fn check_claim(&self) -> Result<(), Error> {
        let claim = self.inspector.read_claim(&self.client.cluster).await;
        if !is_fenced(&claim) {
            return Ok(());
        }
        let cause =
            claim.map_or_else(|it| it.message, |_| "this host no longer holds its claim".into());
        let name = &self.name;
        Err(Error::Refused(format!("stopped purging {name}: {cause}; see `confed doctor`")))
    }

    async fn suspend(&self) -> Result<(), Error> {
        let Inspector { host, installation, timeout, .. } = &self.inspector;
        let key = member_key(self.name.as_str());
        let failed = |error| Error::host(format!("suspend the member {}", self.name), error);
        let read = async || {
            let object = host.get(&key).await.map_err(failed)?;
            Ok::<_, Error>(StoredMember::of(&object.unwrap_or_default()).member)
        };
        // One write, or an interruption could leave a suspension that a second run takes for another's.
        let before = read().await?;
        let generation =
            before.metadata.generation.unwrap_or_default() + i64::from(!before.spec.suspend);
        let metadata = json!({"annotations": {PURGING: generation.to_string()}});
        let patch = json!({"metadata": metadata, "spec": {"suspend": true}});
        host.api::<MemberCluster>("").patch(key.name(), &patch).await.map_err(failed)?;
        if Leader::confirm(host, &installation.namespace).await?.is_absent() {
            return Ok(());
        }
        // If the operator does not acknowledge in time, the next round finds any copy that it recreates.
        let deadline = Instant::now() + *timeout;
        let is_observed = |it: &MemberCluster| {
            it.status.as_ref().and_then(|it| it.observed_generation) == it.metadata.generation
        };
        while !is_observed(&*read().await?) && Instant::now() < deadline {
            sleep(POLL).await;
        }
        Ok(())
    }
}
