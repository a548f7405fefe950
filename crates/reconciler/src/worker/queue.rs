//! One member's keys that wait to be decided. Within a priority, tenants take turns.

use confed_federated_store::{Pool, SharedMap};
use confed_model::ObjectKey;
use tokio::time::Instant;

use crate::turns::{Tenant, Turns};

/// Every this many turns, the least urgent key goes first, so that edits cannot starve a catch-up.
const FAIR_TURN: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// A source was edited, or a copy drifted.
    High,
    /// A small change of policy, or a retry.
    Normal,
    /// Catching up.
    Low,
}

/// Why a key is being worked on. Repeated triggers merge into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trigger {
    pub(crate) priority: Priority,
    pub(crate) since: Instant,
    /// A change on the host, seen at `since`, has yet to reach the member.
    pub(crate) from_host: bool,
    /// The copy changed, so a write that follows may repeat a repair.
    pub(crate) after_change: bool,
}

impl Trigger {
    pub(crate) fn new(priority: Priority, since: Instant) -> Self {
        Self { priority, since, from_host: false, after_change: false }
    }

    pub(crate) fn now(priority: Priority) -> Self {
        Self::new(priority, Instant::now())
    }

    pub(crate) fn from_host(priority: Priority, since: Instant) -> Self {
        Self { from_host: true, ..Self::new(priority, since) }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.priority = self.priority.min(other.priority);
        self.since = self.since.min(other.since);
        self.from_host |= other.from_host;
        self.after_change |= other.after_change;
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    triggers: SharedMap<Trigger>,
    /// By priority. A key that was moved up leaves an entry behind, which is skipped.
    queues: [Turns<ObjectKey>; 3],
    turn: u8,
}

impl Queue {
    pub(crate) fn new(pool: &Pool<Trigger>) -> Self {
        Self { triggers: pool.map(), queues: Default::default(), turn: 0 }
    }

    fn trigger(&self, key: &ObjectKey) -> Option<Trigger> {
        self.triggers.get(key).map(|(trigger, ())| *trigger)
    }

    pub(crate) fn push(&mut self, key: &ObjectKey, tenant: Tenant, mut trigger: Trigger) {
        let waiting = self.trigger(key);
        if waiting.is_none_or(|waiting| trigger.priority < waiting.priority) {
            self.queues[trigger.priority as usize].push(tenant, key.clone());
        }
        waiting.into_iter().for_each(|waiting| trigger.merge(waiting));
        self.triggers.insert(key, trigger, ());
    }

    pub(crate) fn pop(&mut self) -> Option<(ObjectKey, Trigger)> {
        self.turn = (self.turn + 1) % FAIR_TURN;
        let order = if self.turn == 0 { [2, 1, 0] } else { [0, 1, 2] };
        let (trigger, key) = order.into_iter().find_map(|queue| {
            std::iter::from_fn(|| self.queues[queue].pop())
                .find_map(|key| Some((*self.triggers.get(&key)?.0, key)))
        })?;
        self.triggers.remove(&key);
        // The store grows as a catch-up drains, so the memory is released on the way.
        if self.triggers.shrink_if_sparse() {
            self.queues.iter_mut().for_each(Turns::shrink_to_fit);
        }
        Some((key, trigger))
    }

    pub(crate) fn len(&self) -> usize {
        self.triggers.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.triggers.is_empty()
    }

    pub(crate) fn is_catching_up(&self) -> bool {
        !self.is_empty() && self.queues[Priority::Low as usize].queues().next().is_some()
    }

    /// Since when the keys at the head of the queues have waited.
    pub(crate) fn oldest(&self) -> Option<Instant> {
        let queues = self.queues.iter().flat_map(Turns::queues);
        let heads = queues.map(|queue| queue.iter().find_map(|key| self.trigger(key)));
        heads.flatten().map(|trigger| trigger.since).min()
    }
}

#[cfg(test)]
mod tests {
    use confed_model::{Kind, Owner};

    use super::*;

    fn push(queue: &mut Queue, name: &str, priority: Priority) {
        queue.push(
            &ObjectKey::new(Kind::secret(), "shop", name),
            Tenant::default(),
            Trigger::now(priority),
        );
    }

    #[test]
    fn an_edit_does_not_wait_for_another_tenants_fan_out() {
        let mut queue = Queue::default();
        let mut edit = |owner, namespace: &str| {
            let key = ObjectKey::new(Kind::secret(), namespace, "a");
            queue.push(&key, Tenant::of(&Owner::parse(owner)), Trigger::now(Priority::High));
        };
        (0..2000).for_each(|n| edit("pull-secret", &format!("team-{n}")));
        edit("shop/web", "shop");
        let mut order = std::iter::from_fn(|| queue.pop());
        assert_eq!(order.position(|(key, _)| key.namespace() == "shop"), Some(1));
        assert_eq!(order.count(), 1999);
    }

    #[test]
    fn an_edit_goes_ahead_of_a_catch_up_and_is_done_once() {
        let mut queue = Queue::default();
        ["a", "b", "c", "a"].into_iter().for_each(|name| push(&mut queue, name, Priority::Low));
        push(&mut queue, "c", Priority::High);
        let order: Vec<_> =
            std::iter::from_fn(|| queue.pop()).map(|(key, _)| key.name().to_owned()).collect();
        assert_eq!(order, ["c", "a", "b"]);
    }

    #[test]
    fn endless_edits_do_not_starve_a_catch_up() {
        let mut queue = Queue::default();
        push(&mut queue, "bulk", Priority::Low);
        let served = (0..FAIR_TURN).any(|_| {
            push(&mut queue, "hot", Priority::High);
            queue.pop().unwrap().0.name() == "bulk"
        });
        assert!(served);
    }
}
