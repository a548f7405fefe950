//! Queues in which tenants take turns.

use std::{
    collections::{HashMap, VecDeque},
    hash::{Hash, Hasher},
};

use confed_model::Owner;

/// Whose work something is: a namespace, or one ClusterPropagation. The default is nobody's.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tenant(Option<Owner>);

impl Tenant {
    pub(crate) fn of(owner: &Owner) -> Self {
        Self(Some(owner.clone()))
    }

    fn identity(&self) -> Option<Result<&str, &str>> {
        self.0.as_ref().map(|owner| owner.namespace().ok_or(owner.name()))
    }
}

impl PartialEq for Tenant {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Tenant {}

impl Hash for Tenant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// A queue for each tenant, served round robin.
#[derive(Debug)]
pub(crate) struct Turns<T> {
    /// The tenants that have items, the next one first.
    order: VecDeque<Tenant>,
    queues: HashMap<Tenant, VecDeque<T>>,
}

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self { order: VecDeque::new(), queues: HashMap::new() }
    }
}

impl<T> Turns<T> {
    pub(crate) fn push(&mut self, tenant: Tenant, item: T) {
        self.queue(tenant).push_back(item);
    }

    /// Puts `item` ahead of the others of its tenant.
    pub(crate) fn push_front(&mut self, tenant: Tenant, item: T) {
        self.queue(tenant).push_front(item);
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    /// The next item of a tenant that `may_go`. The others keep their places.
    pub(crate) fn pop_if(&mut self, may_go: impl Fn(&Tenant) -> bool) -> Option<T> {
        let tenant = self.order.remove(self.order.iter().position(may_go)?)?;
        let queue = self.queues.get_mut(&tenant)?;
        let item = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&tenant);
        } else {
            self.order.push_back(tenant);
        }
        item
    }

    /// The items of each tenant.
    pub(crate) fn queues(&self) -> impl Iterator<Item = &VecDeque<T>> {
        self.queues.values()
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.order.shrink_to_fit();
        self.queues.shrink_to_fit();
        self.queues.values_mut().for_each(VecDeque::shrink_to_fit);
    }

    fn queue(&mut self, tenant: Tenant) -> &mut VecDeque<T> {
        self.queues.entry(tenant).or_insert_with_key(|tenant| {
            self.order.push_back(tenant.clone());
            VecDeque::new()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_has_one_turn_however_many_propagations_it_has() {
        let mut turns = Turns::default();
        for name in ["shop/a", "shop/b", "shop/c", "lab/a", "shop", "lab"] {
            turns.push(Tenant::of(&Owner::parse(name)), name);
        }
        let order: Vec<_> = std::iter::from_fn(|| turns.pop()).collect();
        assert_eq!(order, ["shop/a", "lab/a", "shop", "lab", "shop/b", "shop/c"]);
        assert!(turns.queues.is_empty());
    }
}
