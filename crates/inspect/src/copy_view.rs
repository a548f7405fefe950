//! What a comparison says about one key in one member.

use confed_api::{Problem, Reason};
use confed_client::{Cause, Error};
use confed_model::{ObjectKey, Owner};
use confed_planner::{CopyState, Member, SyncState};

use crate::{
    FleetView,
    compare::{Comparison, MemberObjects, due_item},
    content_diff::ContentDiff,
    last_writer::last_writer,
};

#[derive(Clone, Copy)]
pub(crate) struct CopyView<'a> {
    pub(crate) fleet: &'a FleetView,
    pub(crate) member: &'a Member,
    pub(crate) held: &'a MemberObjects,
    pub(crate) key: &'a ObjectKey,
    pub(crate) compared: &'a Comparison,
}

impl<'a> CopyView<'a> {
    /// Whether the dry run failed, but a bundle writes the kind's CRD before the copy.
    pub(crate) fn awaits_definition(self) -> bool {
        let Some((write, Err(error))) = &self.compared.write else { return false };
        let plan = self.fleet.snapshot.plan(&write.owner);
        let definition = plan.and_then(|it| it.definition_of(&self.member.name, self.key.kind()));
        let definition = definition.and_then(|key| self.held.comparisons.get(key)?.write.as_ref());
        error.cause() != Cause::Forbidden && matches!(definition, Some((_, Ok(_))))
    }

    /// Why the member would refuse the write, unless the refusal is transient or confed gets past it.
    pub(crate) fn refusal(self) -> Option<&'a Error> {
        let (write, Err(error)) = self.compared.write.as_ref()? else { return None };
        let passes = match error.cause() {
            Cause::NamespaceMissing => write.create_namespace,
            Cause::KindMissing => write.is_unpacked() && self.compared.copy.is_none(),
            Cause::Immutable => write.replacement().is_some(),
            // Someone wrote in between, most likely the operator.
            Cause::Conflict | Cause::AlreadyExists | Cause::NotFound => true,
            _ => false,
        };
        (!passes && !self.awaits_definition()).then_some(error)
    }

    /// What the member holds, against what `owner` wants there.
    pub(crate) fn diff(self, owner: &Owner) -> Option<ContentDiff> {
        let Self { fleet, member, key, compared, .. } = self;
        let (content, item) = due_item(fleet.snapshot.plan(owner)?, member, key)?;
        Some(ContentDiff::of(key.kind(), compared, &content.render(item, member, key).ok()?))
    }

    /// The planner's state of a copy, and for one that waits for a write, why it needs one.
    pub(crate) fn detailed_state(self, owner: &Owner, state: &CopyState) -> CopyState {
        let Self { fleet, member, key, compared, .. } = self;
        let waiting = compared.write.as_ref().filter(|_| state.sync_state == SyncState::Pending);
        let Some((write, _)) = waiting else { return state.clone() };
        let contested = fleet.stored_problems(owner).find(|problem| {
            problem.reason == Reason::Contested
                && problem.member == member.name.as_str()
                && problem.object == key.to_string()
        });
        let (sync_state, reason, message) = match (self.refusal(), contested, &compared.copy) {
            (Some(error), ..) => (SyncState::Failed, error.cause().reason(), error.to_string()),
            (_, Some(problem), _) => {
                (SyncState::Drifted, Reason::Contested, problem.message.clone())
            }
            (.., None) if compared.object.is_none() => {
                (SyncState::Pending, Reason::Missing, "it is yet to be created".into())
            }
            (.., Some(copy)) if copy.requested != write.body.digest() => {
                (SyncState::Pending, Reason::Outdated, "it is yet to be updated".into())
            }
            (.., Some(copy)) if copy.owner == write.owner => {
                let writer = compared.object.as_ref().and_then(last_writer);
                let by = writer.map(|writer| format!(", by {writer}")).unwrap_or_default();
                (SyncState::Drifted, Reason::Changed, format!("it was changed in the member{by}"))
            }
            _ => (SyncState::Pending, Reason::NotOwned, "it is yet to be taken over".into()),
        };
        let detailed = sync_state.because(Problem::new(reason, message));
        CopyState { health: state.health.clone(), ..detailed }
    }
}
