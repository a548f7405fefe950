//! Telling a mistyped selector from one whose last match has gone.
//!
//! Both match nothing, so only the past tells them apart. A selector is *proven* once it has matched
//! something, or once it has left no copy unwanted. The status keeps the digests of those.

use std::collections::BTreeSet;

use confed_model::Digest;
use serde_json::{Value, json};

use crate::{Placed, Plan, Snapshot, prune::OwnedCopy};

struct SelectorUse {
    path: String,
    digest: String,
    matches: bool,
}

impl Snapshot {
    /// The digests of the selectors of `plan` that are proven, given those that were `before`.
    /// `copies` are all that it owns, if every member's are known.
    pub fn proven_selectors(
        &self,
        plan: &Plan,
        before: &[String],
        copies: Option<&[OwnedCopy]>,
    ) -> Vec<String> {
        let is_selected = |(name, key, _): &OwnedCopy| {
            let member = self.member(name.as_str()).filter(|_| plan.placed(name).is_placed());
            // The newest content, since a rollout goes on wanting copies for some time after the edit.
            member.is_some_and(|member| {
                [&plan.immediate, &plan.staged].iter().any(|it| it.item_at(member, key).is_some())
            })
        };
        let harmless = copies.is_some_and(|copies| {
            let mut living = copies.iter().filter(|(.., copy)| !copy.terminating);
            living.all(|copy| crate::is_protected(copy.1.kind()) || is_selected(copy))
        });
        let proven = (self.selectors(plan).into_iter())
            .filter(|it| harmless || it.matches || before.contains(&it.digest));
        BTreeSet::from_iter(proven.map(|it| it.digest)).into_iter().collect()
    }

    /// Where the spec of `plan` has a selector that matches nothing and is not among the `proven`.
    pub fn unproven_selector(&self, plan: &Plan, proven: &[String]) -> Option<String> {
        let mut selectors = self.selectors(plan).into_iter();
        selectors.find(|it| !it.matches && !proven.contains(&it.digest)).map(|it| it.path)
    }

    /// Only pruning needs these, so the list is empty for a Propagation that does not prune.
    fn selectors(&self, plan: &Plan) -> Vec<SelectorUse> {
        let spec = &plan.policy.spec;
        if !spec.prune {
            return Vec::new();
        }
        let mut selectors = Vec::new();
        let mut add = |path: &str, meaning: Value, matches| {
            let mut digest = Digest::of(&json!([plan.policy.uid, meaning])).to_string();
            digest.truncate(12);
            selectors.push(SelectorUse { path: path.into(), digest, matches });
        };
        for (position, it) in spec.sources.iter().enumerate() {
            if it.selector.is_some() || it.namespace_selector.is_some() {
                let kind = it.group_kind().to_string();
                let meaning =
                    json!([kind, it.namespace, it.namespace_selector, it.name, it.selector]);
                let matches = plan.matched_sources.contains(&position);
                add(&format!("sources[{position}]"), meaning, matches);
            }
        }
        if let Some(selector) = &spec.placement.selector {
            let matches = self.members().any(|member| {
                plan.placed(&member.name) != Placed::NotAllowed && selector.matches(&member.labels)
            });
            add("placement.selector", json!({"placement": selector}), matches);
        }
        let target = plan.immediate.target.as_ref();
        if let Some(selector) = target.and_then(|target| target.namespace_selector.as_ref()) {
            let members = plan.placed_members().filter_map(|name| self.member(name.as_str()));
            let mut namespaces = members.flat_map(|member| member.namespaces.iter().flatten());
            let matches = namespaces.any(|(_, labels)| selector.matches(labels));
            add("target.namespaceSelector", json!({"target": selector}), matches);
        }
        selectors
    }
}
