//! Reads which revision each rollout has assigned to each member.

use std::sync::Arc;

use confed_api::Problem;
use confed_planner::{Assignment, Content, Member, MemberAssignment, Plan, Snapshot};
use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::{FleetView, Inspector};

const READS_AT_ONCE: usize = 16;

impl Inspector {
    /// Gives each plan with a rollout its assignment. Without one, the planner holds its copies.
    pub(crate) async fn assign_rollouts(&self, fleet: &mut FleetView) {
        let staged = fleet.snapshot.plans().filter(|plan| plan.policy.spec.rollout.is_some());
        let reads = staged.map(async |plan| {
            let members = placed_members(&fleet.snapshot, plan);
            let (assignment, broken) = match fleet.assumes_rollout_complete(plan) {
                true => (Ok(final_assignment(plan)), self.broken_files(plan, &members).await),
                false => (self.stored_assignment(plan, &members).await, Vec::new()),
            };
            (plan.policy.owner.clone(), assignment, broken)
        });
        let read: Vec<_> = stream::iter(reads).buffer_unordered(READS_AT_ONCE).collect().await;
        for (owner, assignment, broken) in read {
            fleet.broken_files.insert(owner.clone(), broken);
            match assignment {
                Ok(assignment) => _ = fleet.snapshot.assign(&owner, Arc::new(assignment)),
                Err(why) => _ = fleet.unresolved.insert(owner, why),
            }
        }
    }

    /// What to say of the files that `plan` breaks, against its last known good.
    async fn broken_files(&self, plan: &Plan, members: &[&Member]) -> Vec<String> {
        // A Propagation that is not on the host yet has no UID, and no last known good.
        if plan.policy.uid.is_empty() {
            return Vec::new();
        }
        let namespace = &self.installation.namespace;
        match confed_rollout::inspect(&self.host, namespace, plan, members).await {
            Ok(stored) => {
                let good = stored.iter().flat_map(|it| &it.assignment.keep);
                good.flat_map(|good| broken_file_notes(good, plan, members)).collect()
            }
            Err(error) => vec![format!(
                "{}: its files were not checked, since its last known good cannot be read: {error}",
                plan.policy.owner.describe()
            )],
        }
    }

    async fn stored_assignment(
        &self,
        plan: &Plan,
        members: &[&Member],
    ) -> Result<Assignment, String> {
        let namespace = &self.installation.namespace;
        match confed_rollout::inspect(&self.host, namespace, plan, members).await {
            Ok(Some(inspection)) => Ok(inspection.assignment),
            Ok(None) => Err("the operator has not started its rollout".into()),
            Err(error) => Err(format!("cannot read what its rollout has released: {error}")),
        }
    }
}

impl FleetView {
    /// Whether `plan` is taken as it would be once a rollout of the unapplied objects is complete.
    pub(crate) fn assumes_rollout_complete(&self, plan: &Plan) -> bool {
        let rollout = plan.policy.spec.rollout.as_ref();
        self.scope.unapplied.is_some()
            && self.covers(&plan.policy.owner)
            && rollout.is_some_and(|rollout| rollout.pinned_revision.is_empty())
    }
}

/// The newest content for every placed member.
fn final_assignment(plan: &Plan) -> Assignment {
    let due = MemberAssignment {
        immediate: Some(Arc::clone(&plan.immediate)),
        staged: plan.staged_is_whole().then(|| Arc::clone(&plan.staged)),
        ..Default::default()
    };
    let due = plan.placed_members().map(|name| (name.clone(), due.clone())).collect();
    Assignment { due, ..Default::default() }
}

fn placed_members<'a>(snapshot: &'a Snapshot, plan: &Plan) -> Vec<&'a Member> {
    plan.placed_members().sorted().filter_map(|name| snapshot.member(name.as_str())).collect()
}

/// A note for each file that would stop the rollout of `plan`, whose last known good is `good`.
pub(crate) fn broken_file_notes(good: &Content, plan: &Plan, members: &[&Member]) -> Vec<String> {
    if plan.policy.spec.rollout.as_ref().is_none_or(|rollout| rollout.allow_broken_files) {
        return Vec::new();
    }
    let (owner, broken) =
        (plan.policy.owner.describe(), confed_rollout::broken_files(good, &plan.staged, members));
    let note = |line| format!("{owner}: its rollout would stop before the first stage: {line}");
    broken.iter().map(Problem::one_line).map(note).collect()
}
