//! Compares one member with the plans: the planner decides on every key that is wanted or has a copy.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use confed_api::Problem;
use confed_client::{Cause, Error, Query};
use confed_live::member::{
    MemberApi, Rehearsed, Remedy, diagnose, get, inspect, preview, rehearse,
};
use confed_manifest::version_of;
use confed_model::{
    Action, Kind, ObjectKey, Observation, Observed, Operation, Owner, UNREADABLE, marks,
};
use confed_planner::{
    Content, CopyState, Inspection, Item, Member, Plan, Step, SyncState, Write, copy::observe,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::{
    FleetView,
    client::{MemberClient, problem},
};

/// What one member holds.
#[derive(Default)]
pub(crate) struct MemberObjects {
    pub(crate) comparisons: BTreeMap<ObjectKey, Comparison>,
    /// The reads that it refused.
    pub(crate) unread: Vec<Problem>,
    /// The other namespaces from which it has copies of a source with the sought object's name.
    pub(crate) other_namespaces: BTreeSet<String>,
}

/// One key in one member.
#[derive(Default)]
pub(crate) struct Comparison {
    /// Its state for each Propagation that wants or owns it.
    pub(crate) states: Vec<(Owner, CopyState)>,
    /// This federation's copy, if there is one.
    pub(crate) copy: Option<Observed>,
    /// The copy's source, from its mark.
    pub(crate) source: Option<ObjectKey>,
    /// The live object, whoever owns it. It is dropped if the list alone showed it synced or unwanted.
    pub(crate) object: Option<Value>,
    /// What creating the copy would give, where the decision needed that.
    pub(crate) fresh: Option<Value>,
    /// What the operator writes unless something is suspended, and the member's answer to a dry run.
    /// That is an error of the class `Immutable` if the copy would have to be replaced.
    pub(crate) write: Option<(Box<Write>, Result<Value, Error>)>,
    /// It could not be read.
    pub(crate) unknown: bool,
}

impl Comparison {
    /// Its states for `owner`.
    pub(crate) fn states_of(&self, owner: &Owner) -> impl Iterator<Item = &CopyState> {
        self.states.iter().filter(move |(listed, _)| listed == owner).map(|(_, state)| state)
    }
}

/// The item that `plan` has at `key` in `member`, with the content that it is in.
pub(crate) fn due_item<'a>(
    plan: &'a Plan,
    member: &Member,
    key: &ObjectKey,
) -> Option<(&'a Arc<Content>, &'a Arc<Item>)> {
    let mut due = plan.due(&member.name).into_iter().flatten();
    due.find_map(|content| Some((content, content.item_at(member, key)?)))
}

/// The source that the copy at `key` names.
fn source_of(key: &ObjectKey, copy: &Value) -> Option<ObjectKey> {
    let path = copy["metadata"]["annotations"][marks::SOURCE].as_str()?;
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    Some(ObjectKey::new(key.kind().clone(), namespace, name))
}

pub(crate) fn copies_query(federation: &str, kind: &Kind) -> Query {
    Query::new(kind.clone()).with_label(marks::FEDERATION, Some(federation))
}

pub(crate) struct Comparer<'a> {
    pub(crate) fleet: &'a FleetView,
    pub(crate) member: &'a Member,
    pub(crate) client: &'a MemberClient,
}

impl Comparer<'_> {
    /// Fails only if the member stops answering.
    pub(crate) async fn run(&self) -> Result<MemberObjects, Error> {
        let mut held = MemberObjects::default();
        let mut open: BTreeMap<_, _> =
            self.wanted_keys().into_iter().map(|key| (key, None)).collect();
        let kinds = match &self.fleet.scope.object {
            Some(object) => [object.kind().clone()].into(),
            None => self.fleet.snapshot.installation().allowed_kinds.clone(),
        };
        for kind in kinds {
            let Err(error) = self.list(&kind, &mut held, &mut open).await else { continue };
            if error.cause().is_unreachable() {
                return Err(error);
            }
            let message = format!("cannot list {kind}: {error}");
            let problem = Problem::new(error.cause().reason(), message);
            for (key, _) in open.extract_if(.., |key, _| *key.kind() == kind) {
                let compared = self.unserved(&key, &error);
                let compared = compared.unwrap_or_else(|| self.unknown(&key, &problem));
                held.comparisons.insert(key, compared);
            }
            // A kind that is not served has no copies.
            held.unread.extend((error.cause() != Cause::KindMissing).then_some(problem));
        }
        let mut results = stream::iter(open)
            .map(async |(key, listed)| match self.compare(&key, listed).await {
                Err(error) if error.cause().is_unreachable() => Err(error),
                compared => Ok((key, compared)),
            })
            .buffer_unordered(self.client.concurrency);
        while let Some((key, compared)) = results.try_next().await? {
            let compared = compared.unwrap_or_else(|error| {
                let message = format!("cannot read {key}: {error}");
                held.unread.push(Problem::new(error.cause().reason(), message));
                self.unknown(&key, &problem(error))
            });
            held.comparisons.insert(key, compared);
        }
        Ok(held)
    }

    fn federation(&self) -> &str {
        &self.fleet.snapshot.installation().federation
    }

    fn wanted_keys(&self) -> BTreeSet<ObjectKey> {
        let Some(object) = &self.fleet.scope.object else {
            return self.fleet.plans().flat_map(|plan| plan.keys_in(self.member)).collect();
        };
        let due = self.fleet.plans().flat_map(|plan| plan.due(&self.member.name)).flatten();
        let copies = due.flat_map(|content| {
            let items = content.items.values().filter(|item| item.source_in(self.member) == object);
            items.flat_map(|item| content.keys_in(self.member, &item.key))
        });
        copies.chain([object.clone()]).collect()
    }

    /// Records the copies that need no further request, and adds the others to `open`.
    async fn list(
        &self,
        kind: &Kind,
        held: &mut MemberObjects,
        open: &mut BTreeMap<ObjectKey, Option<Value>>,
    ) -> Result<(), Error> {
        let (client, fleet) = (self.client, self.fleet);
        let mut query = copies_query(self.federation(), kind);
        if let Some(namespace) = fleet.only_namespace() {
            if !client.is_namespaced(kind).await? {
                return Ok(());
            }
            query = query.in_namespace(namespace);
        }
        let each = |object: Value| {
            let Some(key) = ObjectKey::of(kind, &object) else { return };
            let source = source_of(&key, &object);
            if let Some(sought) = &fleet.scope.object {
                let elsewhere =
                    source.iter().filter(|it| it.name() == sought.name() && *it != sought);
                held.other_namespaces.extend(elsewhere.map(|it| it.namespace().to_owned()));
                if source.as_ref() == Some(sought) || open.contains_key(&key) {
                    open.insert(key, Some(object));
                }
                return;
            }
            let Some(copy) = observe(self.federation(), &key, object.clone()) else { return };
            let seen = Observation::Present(copy.clone());
            let decision = fleet.snapshot.decide_ungated(self.member, &key, &seen, None);
            if !open.contains_key(&key) && !fleet.covers(&copy.owner) {
                return;
            }
            let is_plain = |(_, state): &(Owner, CopyState)| state.sync_state >= SyncState::Synced;
            if decision.step.is_none() && decision.states.iter().all(is_plain) {
                open.remove(&key);
                let (states, copy) = (decision.states.into_vec(), Some(copy));
                let compared = Comparison { states, copy, source, ..Comparison::default() };
                held.comparisons.insert(key, compared);
            } else {
                open.insert(key, Some(object));
            }
        };
        client.list(&query, each).await
    }

    /// Does what the operator would for `key`, with a dry run in the place of the write.
    async fn compare(&self, key: &ObjectKey, listed: Option<Value>) -> Result<Comparison, Error> {
        let (snapshot, member, client) = (&self.fleet.snapshot, self.member, self.client);
        if member.admit(key).is_err() {
            let states = snapshot.decide(member, key, &Observation::Absent, None).states.into_vec();
            return Ok(Comparison { states, ..Comparison::default() });
        }
        let object = self.read(key, listed).await?;
        let mut copy = object.as_ref().and_then(|it| observe(self.federation(), key, it.clone()));
        let seen = |copy: &Option<Observed>| {
            copy.clone().map_or(Observation::Absent, Observation::Present)
        };
        let mut live = inspect(client, key, object, &Inspection::at("")).await?;
        let mut pending = None;
        // The loop ends: the planner requests each read once, and no write for a trusted copy.
        while let Some(step) = snapshot.decide_ungated(member, key, &seen(&copy), Some(&live)).step
        {
            let write = match step {
                Step::Write(write) => write,
                Step::Inspect(asked) if asked.job_record.is_some() || asked.fresh.is_some() => {
                    live = inspect(client, key, live.object.take(), &asked).await?;
                    continue;
                }
                _ => break,
            };
            match (rehearse(client, write.clone()).await, copy.as_mut()) {
                (Ok(Rehearsed::Needless(verification)), Some(copy))
                    if copy.verification != verification =>
                {
                    copy.verification = verification
                }
                (rehearsed, _) => {
                    let write =
                        if let Ok(Rehearsed::Send(write)) = rehearsed { write } else { write };
                    pending = match self.preview(write).await {
                        (_, Err(error)) if error.cause().is_unreachable() => return Err(error),
                        previewed => Some(previewed),
                    };
                    break;
                }
            }
        }
        Ok(Comparison {
            states: snapshot.decide(member, key, &seen(&copy), Some(&live)).states.into_vec(),
            source: copy.as_ref().and(live.object.as_ref()).and_then(|it| source_of(key, it)),
            copy,
            fresh: live.fresh.filter(|fresh| !fresh.is_null()),
            object: live.object,
            write: pending,
            unknown: false,
        })
    }

    /// The write as the operator would end up sending it, with the member's answer.
    async fn preview(&self, write: Box<Write>) -> (Box<Write>, Result<Value, Error>) {
        let refusal = match preview(self.client, &write).await {
            Ok(reply) => return (write, Ok(reply)),
            Err(refusal) => refusal,
        };
        match diagnose(self.client, &write, refusal).await {
            Ok(Remedy::Reclaim(write)) => {
                let reply = self.client.send(write.preview()).await;
                (write, reply)
            }
            Ok(Remedy::Recreate(error)) | Err(error) => (write, Err(error)),
        }
    }

    /// Reads `key` in the API version that it is wanted in, unless it was `listed` so.
    async fn read(&self, key: &ObjectKey, listed: Option<Value>) -> Result<Option<Value>, Error> {
        let (client, snapshot) = (self.client, &self.fleet.snapshot);
        let states = snapshot.decide(self.member, key, &Observation::Unknown, None).states;
        let version = states.iter().find_map(|(owner, _)| {
            Some(due_item(snapshot.plan(owner)?, self.member, key)?.1.version.as_str())
        });
        let is_usable = |object: &Value| {
            object.get(UNREADABLE).is_none() && version.is_none_or(|it| it == version_of(object))
        };
        let mut read = Operation::new(key.clone(), Action::Read);
        read.version = version.map(Into::into);
        if listed.as_ref().is_some_and(is_usable) {
            return Ok(listed);
        }
        match get(client, read).await {
            // The CRD that serves the wanted version may be yet to come.
            Err(error) if error.cause() == Cause::KindMissing && listed.is_some() => Ok(listed),
            read => read,
        }
    }

    /// The create of `key`, if its kind is not served until a CRD from the same bundles is written.
    fn unserved(&self, key: &ObjectKey, error: &Error) -> Option<Comparison> {
        let (snapshot, member, absent) = (&self.fleet.snapshot, self.member, &Observation::Absent);
        let Step::Write(write) = snapshot.decide_ungated(member, key, absent, None).step? else {
            return None;
        };
        let plan = snapshot.plan(&write.owner).filter(|_| error.cause() == Cause::KindMissing)?;
        plan.definition_of(&member.name, key.kind())?;
        let states = snapshot.decide(member, key, absent, None).states.into_vec();
        Some(Comparison { states, write: Some((write, Err(error.clone()))), ..Default::default() })
    }

    fn unknown(&self, key: &ObjectKey, why: &Problem) -> Comparison {
        let decision = self.fleet.snapshot.decide(self.member, key, &Observation::Unknown, None);
        let states = decision.states.into_iter().map(|(owner, state)| match state.sync_state {
            SyncState::Pending => (owner, SyncState::Failed.because(why.clone())),
            _ => (owner, state),
        });
        Comparison { states: states.collect(), unknown: true, ..Comparison::default() }
    }
}
