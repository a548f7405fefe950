//! What the members are given while the rollout's state cannot be used.
//!
//! A rotated credential still has to get out, although nothing can judge it. The first stage gets it
//! at once, and the others once the state has been unusable for `progressDeadline`.

use std::{collections::HashMap, sync::Arc};

use confed_model::ObjectKey;
use confed_planner::{
    Content, Item,
    rollout::{LatestValues, State},
};

use super::members::Members;
use crate::{RolloutInput, Sources};

#[derive(Default)]
pub(super) struct Fallback {
    /// The forward sources as they were when they were last seen to be stopped.
    stopped: HashMap<ObjectKey, Arc<Item>>,
    /// Every member was given the newest forward values, and the state does not say so yet.
    pub(super) values_are_out: bool,
}

impl Fallback {
    /// Takes in a state that has been stored.
    pub(super) fn note_state(&mut self, sources: &Sources, latest: &LatestValues, state: &State) {
        let stopped = latest
            .iter()
            .filter(|(key, it)| it.value().is_some_and(|value| state.has_stopped(key, value)));
        let items = stopped.filter_map(|(key, _)| sources.immediate.items.get_key_value(key));
        self.stopped = items.map(|(key, item)| (key.clone(), Arc::clone(item))).collect();
        self.values_are_out = false;
    }

    pub(super) fn release(&mut self, members: &mut Members, input: &RolloutInput, overdue: bool) {
        let sources = &input.sources;
        self.values_are_out |= overdue;
        let first = input.members.iter().map(|member| member.stage).min();
        members.place(input);
        for member in &input.members {
            let Some(cached) = members.cached.get_mut(&member.name) else { continue };
            let is_ahead = self.values_are_out || Some(member.stage) == first;
            let mut content = Content::clone(&sources.immediate);
            content.items.retain(|key, item| {
                !sources.forward.contains(key) || (is_ahead && self.stopped.get(key) != Some(item))
            });
            // Whatever else it has stays as it is, so that nothing is removed without its stages.
            let earlier = cached.due.immediate.iter().flat_map(|before| &before.items);
            for (key, item) in earlier.filter(|(key, _)| sources.immediate.could_have(key)) {
                content.items.entry(key.clone()).or_insert_with(|| Arc::clone(item));
            }
            let mut due = cached.due.clone();
            if due.immediate.as_deref() != Some(&content) {
                due.immediate = Some(content.into());
            }
            members.altered |= cached.set_due(due, cached.revision.clone(), members.epoch + 1);
        }
    }
}
