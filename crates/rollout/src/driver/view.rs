//! The members, as the state machine asks about them.

use confed_model::{MemberName, ObjectKey};
use confed_planner::rollout::{Change, Delivery, Health, Revision, World};
use jiff::Timestamp;

use super::{Context, changes::Parcel, fleet::Fleet, library::Library};
use crate::Sources;

pub(super) struct View<'a> {
    pub(super) context: &'a Context,
    pub(super) fleet: &'a mut Fleet,
    pub(super) library: &'a Library,
    pub(super) sources: &'a Sources,
    pub(super) now: Timestamp,
}

impl World for View<'_> {
    fn has(&self, revision: &Revision) -> bool {
        self.library.get(revision).is_some()
    }

    fn change(
        &mut self,
        member: &MemberName,
        last: Option<&Delivery>,
        revision: Option<&Revision>,
    ) -> Option<Change> {
        let Fleet { seats, manifests, .. } = &mut *self.fleet;
        let seat = seats.get_mut(member)?;
        let mut parcel = |seat: &_, revision: Option<&Revision>| {
            let staged = revision.and_then(|revision| self.library.get(revision));
            let staged = staged.map(|content| manifests.of(content, seat));
            Parcel::new(manifests.of(&self.sources.immediate, seat), staged)
        };
        // After a start, what was released last is usually just what would be released now.
        if !seat.holdings.recall(last) {
            let guess = parcel(seat, last.and_then(|last| last.revision.as_ref()));
            if guess.is(last) {
                seat.holdings.remember(guess);
            }
        }
        let parcel = parcel(seat, revision);
        seat.change(parcel, revision, last, &self.context.bell)
    }

    fn answers(
        &mut self,
        member: &MemberName,
        workloads: Vec<ObjectKey>,
        since: Timestamp,
    ) -> bool {
        let seat = self.fleet.seats.get_mut(member);
        seat.is_some_and(|seat| seat.answers(workloads, since, self.now, &self.context.bell))
    }

    fn gives(&self, member: &MemberName, object: &ObjectKey) -> bool {
        self.fleet.seats.get(member).is_some_and(|seat| seat.holdings.offers(object))
    }

    fn configuration(&mut self, member: &MemberName, revision: &Revision) -> Vec<ObjectKey> {
        let (Some(seat), Some(content)) =
            (self.fleet.seats.get(member), self.library.get(revision))
        else {
            return Vec::new();
        };
        let manifest = self.fleet.manifests.of(content, seat);
        manifest.entries.keys().filter(|key| key.kind().is_config()).cloned().collect()
    }

    fn consumers(&self, member: &MemberName, object: &ObjectKey) -> Vec<ObjectKey> {
        let index = self.fleet.seats.get(member).and_then(|seat| seat.index(object.namespace()));
        index.map(|index| index.lock().users(object)).unwrap_or_default()
    }

    fn health(
        &self,
        member: &MemberName,
        key: &ObjectKey,
        stamp: Option<&str>,
        since: Timestamp,
    ) -> Option<Health> {
        let seat = self.fleet.seats.get(member)?;
        let manifest =
            seat.due.staged.as_ref().and_then(|it| self.fleet.manifests.known(it, &seat.member));
        let written =
            manifest.and_then(|manifest| manifest.entries.get(key)).map(|entry| entry.body);
        let index = seat.index(key.namespace())?.lock();
        let Some(workload) = index.workload(key) else {
            let mut unseen = Health::default();
            unseen.lagging = true;
            return written.and(Some(unseen));
        };
        if workload.exempt {
            return None;
        }
        let stamp = stamp.map(|stamp| (self.context.annotation.as_str(), stamp));
        let mut health =
            workload.health(index.ailing_pods(key.namespace()), stamp, since, self.now);
        health.lagging = written.is_some() && written != workload.requested;
        if let Some(stamping) = seat.stampings.get(key) {
            (health.patching, health.patched) = (!stamping.shown, stamping.shown);
            health.refusal = stamping.refusal();
        }
        Some(health)
    }
}
