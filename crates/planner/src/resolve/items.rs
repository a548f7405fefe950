//! From one host object to the item for its copies.

use std::sync::Arc;

use confed_api::{Problem, Reason, Source, SourceRollout};
use confed_model::{Kind, ObjectKey, ResourceVersion};
use serde_json::Value;

use crate::{
    Item, Plan, Policy,
    content::TARGET_NAMESPACES,
    copy::{Body, build, never_copied},
    kinds::platform::{is_default_account, published_by_platform},
};

/// Rebuilds the items of one source that changed in place. `None` if the plan must be resolved anew.
pub(crate) fn rebuild(plan: &Plan, source: &ObjectKey, object: &Arc<Value>) -> Option<Vec<Item>> {
    let spec = &plan.policy.spec;
    let reaches_others = |rule: &Source| {
        rule.with_dependencies
            || rule.unpack.is_some()
            || (rule.namespace_selector.is_some() && *source.kind() == Kind::namespace())
    };
    if plan.overlaps || spec.rollout.is_some() || spec.sources.iter().any(reaches_others) {
        return None;
    }
    let mut items = Vec::new();
    for (position, rule) in spec.sources.iter().enumerate() {
        let selected = Selected { policy: &plan.policy, source, position: Some(position) };
        let old = plan.immediate.items.get(&selected.key());
        let Some(old) = old.filter(|it| it.source == *source && it.rule() == Some(position)) else {
            continue;
        };
        let new = selected.build(object);
        let fits = object["apiVersion"] == *rule.api_version && !is_skipped(rule, source, object);
        if !fits || old.body.is_err() || new.body.is_err() {
            return None;
        }
        items.push(new);
    }
    Some(items).filter(|items| !items.is_empty())
}

/// Whether the selector of `rule` skips `object`: a platform publishes it in every namespace, and the
/// selector does not name the label of such objects.
pub(super) fn is_skipped(rule: &Source, source: &ObjectKey, object: &Value) -> bool {
    let Some(selector) = rule.selector.as_ref().map(ToString::to_string) else { return false };
    match published_by_platform(source, object) {
        Some(label) => label.is_empty() || !selector.contains(label),
        None => is_default_account(source) && object["metadata"]["labels"].is_null(),
    }
}

/// A host object, and the position in `spec.sources` of the entry that selects it. A dependency has none.
#[derive(Clone, Copy)]
pub(super) struct Selected<'a> {
    pub(super) policy: &'a Policy,
    pub(super) source: &'a ObjectKey,
    pub(super) position: Option<usize>,
}

impl Selected<'_> {
    /// The key of its item.
    pub(super) fn key(self) -> ObjectKey {
        let Self { policy, source, position } = self;
        let fans_out = policy.spec.target.is_some() && !source.namespace().is_empty();
        match policy.source(position).and_then(|rule| rule.rename.as_deref()) {
            None if !fans_out => source.clone(),
            name => {
                let namespace = if fans_out { TARGET_NAMESPACES } else { source.namespace() };
                ObjectKey::new(source.kind().clone(), namespace, name.unwrap_or(source.name()))
            }
        }
    }

    pub(super) fn build(self, object: &Arc<Value>) -> Item {
        let (source, key, rule) = (self.source, self.key(), self.policy.source(self.position));
        let as_copied = serde_json::json!({"type": rule.and_then(|it| it.secret_type.as_ref())});
        let is_published = published_by_platform(&key, &Value::Null).is_some();
        let refused = never_copied(source.kind(), source.name(), object)
            .or_else(|| never_copied(key.kind(), key.name(), &as_copied))
            .or(is_published.then_some("each cluster publishes its own"));
        let body = refused.map_or_else(|| build(key.kind(), object, rule), |why| Err(refusal(why)));
        let mut item = self.with_body(body);
        item.substitute = rule.is_some_and(|rule| rule.substitute);
        item.built_from.version = ResourceVersion::of(object);
        item
    }

    pub(super) fn failed(self, problem: Problem) -> Arc<Item> {
        Arc::new(self.with_body(Err(problem)))
    }

    pub(super) fn with_body(self, body: Result<Body, Problem>) -> Item {
        let version = self.policy.source(self.position).map_or("v1", Source::version);
        let body = body.map_err(|problem| problem.about(self.source));
        let mut item = Item::new(self.key(), self.source.clone(), version, body);
        item.built_from.rule = self.position;
        item
    }
}

pub(super) fn refusal(why: &str) -> Problem {
    Problem::new(Reason::SourceRefused, format!("it is never copied: {why}"))
}

/// Whether a source of `kind`, whose `rollout` field is `choice`, is part of the revisions.
pub(super) fn is_staged(policy: &Policy, kind: &Kind, choice: Option<SourceRollout>) -> bool {
    policy.spec.rollout.is_some()
        && choice.map_or(!kind.is_secret(), |choice| choice == SourceRollout::Staged)
}
