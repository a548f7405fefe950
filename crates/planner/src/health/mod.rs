//! Whether copies work: from an object's status to its health, and from that to a Propagation's.

pub(crate) mod conditions;
pub(crate) mod summary;

use std::{collections::BTreeSet, sync::Arc};

use confed_model::{Health, Kind, ObjectKey, ObservedHealth, Reason};
use serde_json::Value;

use crate::{
    Member, Plan, Policy,
    kinds::{health::by_kind, pods::images},
    rollout::opts_out,
};

/// A member is not trusted, so what is kept of each copy is bounded.
const MOST_CONDITIONS: usize = 32;
const LONGEST_CONDITION_TYPE: usize = 316;
const MOST_IMAGES: usize = 32;
const LONGEST_IMAGE: usize = 256;

/// Reduces `object` to what its health is judged by. A ConfigMap or Secret has no health.
pub(crate) fn observe_health(kind: &Kind, object: &Value) -> Option<Arc<ObservedHealth>> {
    if kind.is_config() {
        return None;
    }
    let overriding = if object["metadata"]["deletionTimestamp"].is_string() {
        Some(Health { reason: Reason::Terminating, ..Health::progressing("it is being deleted") })
    } else {
        conditions::is_outdated(object, &object["status"]).then(conditions::outdated)
    };
    let by_each_condition = || {
        let types = conditions::all(object).filter_map(|it| it["type"].as_str());
        let types = types.filter(|it| it.len() <= LONGEST_CONDITION_TYPE).take(MOST_CONDITIONS);
        types.map(|type_| (type_.into(), conditions::by_condition(object, type_))).collect()
    };
    let images = images(object).map(|it| &it[..it.floor_char_boundary(LONGEST_IMAGE)]);
    let images: BTreeSet<_> = images.collect();
    Some(Arc::new(ObservedHealth {
        conditions: overriding.is_none().then(by_each_condition),
        health: (overriding.or_else(|| by_kind(kind, object)))
            .unwrap_or_else(|| conditions::by_convention(object)),
        images: images.into_iter().take(MOST_IMAGES).map(Into::into).collect(),
        opted_out: opts_out(object),
    }))
}

/// What stands for a Job that has run, and that its member has deleted since.
pub(crate) fn expired_job(failed: bool) -> Arc<ObservedHealth> {
    let health = match failed {
        true => Health::unhealthy(Reason::JobFailed, "it failed, and has been deleted since"),
        false => Health::assumed(),
    };
    Arc::new(ObservedHealth { health, conditions: None, images: [].into(), opted_out: false })
}

impl Policy {
    /// `observed`, the health of the copy at `key`, under the rules of `spec.health`.
    pub fn health_of(
        &self,
        key: &ObjectKey,
        observed: &Arc<ObservedHealth>,
    ) -> Arc<ObservedHealth> {
        let Some(rule) = self.spec.health.iter().find(|rule| rule.matches(key)) else {
            return Arc::clone(observed);
        };
        let health = match (&rule.condition, &observed.conditions) {
            (None, _) => Health::assumed(),
            (Some(_), None) => return Arc::clone(observed),
            (Some(named), Some(all)) => match all.iter().find(|(type_, _)| **type_ == **named) {
                Some((_, health)) => health.clone(),
                None if observed.health.is_failure() => observed.health.clone(),
                None => conditions::unreported(named),
            },
        };
        let (images, opted_out) = (observed.images.clone(), observed.opted_out);
        Arc::new(ObservedHealth { health, conditions: None, images, opted_out })
    }
}

impl Plan {
    /// Whether any source is of a kind that has a health.
    pub(crate) fn has_health(&self) -> bool {
        self.items().any(|item| !item.key.kind().is_config())
    }

    /// The staged copies in `member` that have a health, and whether each is in the revision that the
    /// member is due. The others are in the sources, and may be there from before the rollout.
    pub fn staged_copies_with_health(&self, member: &Member) -> Vec<(ObjectKey, bool)> {
        let due = self.due(&member.name)[1].map(|content| (content, true));
        let mut copies = std::collections::BTreeMap::new();
        for (content, is_due) in [(&self.staged, false)].into_iter().chain(due) {
            let items = content.items.keys().filter(|key| !key.kind().is_config());
            copies.extend(items.flat_map(|it| content.keys_in(member, it)).map(|it| (it, is_due)));
        }
        copies.into_iter().collect()
    }
}
