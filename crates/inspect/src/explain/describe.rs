//! Describes the planner's decisions.

use confed_api::{Mode, Override, PropagationSpec, RolloutPhase, Selector};
use confed_client::{Cause, Cluster};
use confed_model::ObjectKey;
use confed_planner::{Item, Member, Placed, Plan, copy::never_copied};
use itertools::Itertools;
use serde_json::Value;

use crate::{PropagationRow, last_writer::last_writer, plans::items};

/// The state of `key` on the host, and the object if it could be read.
pub(super) async fn on_host(host: &Cluster, key: &ObjectKey) -> (String, Option<Value>) {
    let read = host.get(key).await;
    let state = match &read {
        Err(error) if error.cause() != Cause::KindMissing => format!("unknown: {error}"),
        Err(_) | Ok(None) => "it does not exist".into(),
        Ok(Some(object)) => match never_copied(key.kind(), key.name(), object) {
            Some(why) => format!("it is never copied: {why}"),
            None => {
                last_writer(object).map_or("it exists".into(), |it| format!("last changed by {it}"))
            }
        },
    };
    (state, read.ok().flatten())
}

fn selects(selector: &Selector) -> String {
    match selector.to_string() {
        text if text.is_empty() => "selects all".into(),
        text => format!("selects {text}"),
    }
}

/// The part of `spec` that takes `item`, which is `key` or has a copy there.
pub(super) fn via(spec: &PropagationSpec, item: &Item, key: &ObjectKey) -> String {
    if let Some(bundle) = &item.bundle {
        let earlier =
            format!("it is from {bundle}, in a revision that is still assigned to a member");
        return item.rule().map_or(earlier, |at| format!("sources[{at}] unpacks it from {bundle}"));
    }
    let how = match item.rule().and_then(|at| Some((at, spec.sources.get(at)?))) {
        Some((at, rule)) => {
            format!("sources[{at}] {}", rule.selector.as_ref().map_or("names it".into(), selects))
        }
        None if spec.sources.iter().any(|rule| rule.with_dependencies) => {
            "a workload in its sources needs it".into()
        }
        None => "it is in a revision that is still assigned to a member".into(),
    };
    if item.has_source(key) { how } else { format!("as a copy of {}; {how}", item.source) }
}

/// Why `plan` leaves out `key`, which exists on the host, if it selects others of its kind there.
pub(super) fn passed_over(plan: &Plan, key: &ObjectKey) -> Option<String> {
    let owner = &plan.policy.owner;
    let unpacked = items(plan).filter(|item| item.bundle.as_ref() == Some(key));
    if let Some(first) = unpacked.map(|item| &item.source).min() {
        let hint = format!("explain one of the objects in it, such as {first}");
        return Some(format!("{}: it is a bundle; {hint}", owner.describe()));
    }
    let rules = plan.policy.spec.sources.iter().enumerate().filter(|(_, rule)| {
        let namespace = owner.namespace().or(rule.namespace.as_deref());
        rule.group_kind() == *key.kind() && namespace.is_none_or(|it| it == key.namespace())
    });
    let selectors = rules.filter_map(|(at, rule)| {
        let selector = rule.selector.as_ref().map(selects);
        let named = rule.name.as_deref().filter(|name| *name == key.name());
        let what = selector.or(named.map(|name| format!("names {name}")))?;
        let place = rule.namespace_selector.as_ref().map(|it| format!(" in namespaces with {it}"));
        Some(format!("sources[{at}] {what}{}", place.unwrap_or_default()))
    });
    let selectors: Vec<_> = selectors.collect();
    (!selectors.is_empty()).then(|| format!("{}: {}", owner.describe(), selectors.join("; ")))
}

pub(super) fn placement(plan: &Plan, member: &Member) -> String {
    let placement = &plan.policy.spec.placement;
    let selector = placement.selector.as_ref();
    let namespace = plan.policy.owner.namespace().unwrap_or_default();
    match (plan.placed(&member.name), selector) {
        (Placed::Named, _) => "the placement names it".into(),
        (Placed::Selected, Some(selector)) => format!("the placement {}", selects(selector)),
        (Placed::NotChosen, None) => "the placement does not name it".into(),
        (Placed::NotChosen, Some(selector)) => {
            let labels = member.labels.iter().map(|(key, it)| format!("{key}={it}")).join(",");
            let labels = if labels.is_empty() { "no labels".into() } else { labels };
            format!("the placement {}, and it has {labels}", selects(selector))
        }
        (Placed::NotAllowed, _) => format!("its allowedNamespaces does not include {namespace}"),
        _ => format!("its allowedNamespaces needs the labels of {namespace}, which cannot be read"),
    }
}

/// What an override touches. Its values are left out, as they may be a Secret's.
pub(super) fn effect(at: usize, rule: &Override, item: &Item) -> String {
    let keys = rule.data.keys().filter(|_| !item.key.kind().is_secret());
    let verb = |op| format!("{op:?}").to_lowercase();
    let patches = rule.patch.iter().map(|it| format!("{} {}", verb(it.op), it.path));
    let is_config = item.key.kind().is_config();
    let files = rule.files.iter().filter(|_| is_config).flat_map(|file| {
        file.patch.iter().map(move |it| format!("{} {} in {}", verb(it.op), it.path, file.key))
    });
    let images = rule.images.iter().filter(|_| !is_config).map(|it| {
        format!("move images from {} to {}", it.from.as_deref().unwrap_or("any registry"), it.to)
    });
    let steps = keys.map(|key| format!("set {key}")).chain(files).chain(patches).chain(images);
    format!("overrides[{at}]: {}", steps.format(", "))
}

/// What in the spec, or in the stored state of its rollout, holds copies back in every member.
pub(super) fn blockers(spec: &PropagationSpec, stored: &PropagationRow) -> Vec<String> {
    let mut blockers = Vec::new();
    if spec.suspend {
        blockers.push("it is suspended, so nothing is written".into());
    }
    match spec.mode {
        Mode::Observe => blockers.push("its mode is Observe, so nothing is written".into()),
        Mode::CreateOnce => blockers.push("its mode is CreateOnce, so no copy is updated".into()),
        _ => {}
    }
    if let Some(pin) = spec.rollout.as_ref().filter(|it| !it.pinned_revision.is_empty()) {
        blockers.push(format!("its rollout is pinned at {}", pin.pinned_revision));
    }
    let rollout = stored.status.rollout.as_ref();
    if let Some(rollout) = rollout.filter(|rollout| rollout.phase != RolloutPhase::Complete) {
        let (revision, phase) = (&rollout.assigned_revision, rollout.phase);
        blockers.push(format!("its rollout of {revision} is {phase:?}: {}", rollout.message));
    }
    blockers
}
