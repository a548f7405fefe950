//! The bound on what one member's consumers take of the stored state, which all members share.

use std::{collections::HashSet, time::Duration};

use confed_api::{Problem, Reason};
use confed_model::ObjectKey;
use serde::Serialize;

use super::{
    KeyChange, RolloutMember, clock::after, consumer::Origin, state::MemberRecord, step::Stepper,
};

const MEMBER_BYTES: usize = 8 << 20;
/// The most that a consumer takes, apart from the objects that it names.
const CONSUMER_BYTES: usize = 512;
/// No API server allows a longer name. It would also be copied to the status and to events.
const LONGEST_NAME: usize = 253;
/// Workloads that are not on record wake no step, so a member that does not fit is looked at again.
const RECHECK: Duration = Duration::from_secs(30);

/// Why a member in [`Stepper::oversized`] can be neither judged nor restarted.
pub(super) fn too_many_consumers() -> Problem {
    let message = format!(
        "its consumers of the change need more than the {} MiB that a rollout stores for one \
         member, or one has a name of over {LONGEST_NAME} bytes; opt some out with the annotation \
         confed.dev/restart: \"false\"",
        MEMBER_BYTES >> 20
    );
    Problem::new(Reason::TooLarge, message)
}

/// An upper estimate of the stored size of some consumers. What is added twice counts once.
#[derive(Default)]
struct RecordSize {
    workloads: HashSet<ObjectKey>,
    causes: HashSet<(ObjectKey, ObjectKey)>,
    bytes: usize,
}

fn stored_bytes(value: impl Serialize) -> usize {
    serde_json::to_vec(&value).map_or(0, |json| json.len() + 1)
}

impl RecordSize {
    fn of(record: &MemberRecord) -> Self {
        let mut size = Self::default();
        for consumer in &record.consumers {
            size.add_workload(&consumer.workload);
            let causes = consumer.restart.iter().flat_map(|it| &it.causes).map(|(it, _)| it);
            causes.chain(&consumer.values).for_each(|it| size.add_cause(&consumer.workload, it));
            size.bytes += consumer.lost.iter().map(stored_bytes).sum::<usize>();
        }
        size
    }

    fn add_workload(&mut self, workload: &ObjectKey) {
        if workload.name().len() > LONGEST_NAME {
            self.bytes = self.bytes.max(MEMBER_BYTES + 1);
        } else if self.workloads.insert(workload.clone()) {
            self.bytes += CONSUMER_BYTES + stored_bytes(workload);
        }
    }

    fn add_cause(&mut self, workload: &ObjectKey, object: &ObjectKey) {
        self.add_workload(workload);
        if self.causes.insert((workload.clone(), object.clone())) {
            // A forward source is stored twice: as the cause of a restart, and as a value to judge.
            self.bytes += stored_bytes((object, Origin::Immediate, object));
        }
    }
}

impl Stepper<'_> {
    /// Whether `record` can take the consumers of its unseen changes, and the workloads `others`.
    /// If not, the member is [oversized](Self::oversized) for this step.
    pub(super) fn has_room(
        &mut self,
        member: &RolloutMember,
        record: &MemberRecord,
        others: &[ObjectKey],
    ) -> bool {
        let fits = (others.is_empty() && !record.has_arrivals(member))
            || self.size_with(member, record, others) <= MEMBER_BYTES;
        if !fits {
            self.oversized.insert(member.name.clone());
            self.clock.has_come(after(self.clock.now, RECHECK));
        }
        fits
    }

    /// It stops counting once the bound is passed.
    fn size_with(
        &self,
        member: &RolloutMember,
        record: &MemberRecord,
        others: &[ObjectKey],
    ) -> usize {
        let (mut size, whole) = (RecordSize::of(record), KeyChange::default());
        others.iter().for_each(|workload| size.add_workload(workload));
        let may_be_rewritten: HashSet<_> = others.iter().collect();
        let is_good = record.assigned == self.state.last_good;
        for (object, origin) in record.unseen.iter().filter(|(it, _)| !member.awaits(it)) {
            let keys = record.unseen_keys.iter().find(|(it, _)| it == object);
            let keys = keys.map_or(&whole, |(_, keys)| keys);
            let is_staged = *origin == Origin::Staged;
            let is_value = !is_staged && self.state.in_analysis(&member.name, object).is_some();
            if !self.input.restarts && !is_staged && !is_value {
                continue;
            }
            let may_lose = !keys.removed.is_empty() && (is_value || (is_staged && !is_good));
            for workload in self.stores.consumers(member, object, keys) {
                size.add_cause(&workload, object);
                if may_lose
                    && let Some(health) =
                        self.stores.health(member, &workload, None, self.clock.now)
                {
                    size.bytes += health.losses(object, keys).map(stored_bytes).sum::<usize>();
                }
                if may_lose && may_be_rewritten.contains(&workload) {
                    let removed = keys.removed.iter().map(|key| stored_bytes((object, key)));
                    size.bytes += removed.sum::<usize>();
                }
                if size.bytes > MEMBER_BYTES {
                    return size.bytes;
                }
            }
        }
        size.bytes
    }
}
