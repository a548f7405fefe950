//! From a Propagation and the host's objects to a [`Plan`].

mod bundles;
mod checks;
mod dependencies;
mod items;
mod members;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use confed_api::{Labels, Problem, Reason, Source, SourceRollout};
use confed_model::{Kind, ObjectKey, ResourceVersion};
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::{bundles::Unpacked, items::rebuild};
use self::{
    checks::{invalid, invalid_selectors},
    items::{Selected, is_skipped, is_staged, refusal},
};
use crate::{
    Content, Found, Host, Installation, Item, Lookup, Plan, Policy, Usage,
    budget::{Meter, too_many_source_bytes},
    content::BuiltFrom,
    copy::never_copied,
    plan::UnreadSource,
};

/// Resolves the sources of `policy`. Bodies are taken from `previous` where their sources have not changed.
pub fn resolve(
    installation: &Installation,
    policy: Arc<Policy>,
    host: &mut dyn Host,
    previous: Option<&Plan>,
) -> Plan {
    let plan = Plan {
        policy: Arc::clone(&policy),
        immediate: Arc::default(),
        staged: Arc::default(),
        problems: invalid_selectors(&policy).collect(),
        loading: false,
        namespace_labels: None,
        assignment: Arc::default(),
        unread: Vec::new(),
        unpacked: None,
        matched_sources: BTreeSet::new(),
        overlaps: false,
        placed: HashMap::new(),
        usage: Usage::default(),
        over_budget: false,
    };
    let previous = previous.filter(|previous| previous.policy.same_spec(&policy));
    let (policy, (items, used)) = (&*policy, Default::default());
    let meter = Meter::new(policy, host.spent_before(policy));
    let mut resolver = Resolver { installation, policy, host, previous, plan, items, used, meter };
    resolver.plan.namespace_labels = resolver.namespace_labels();
    for (position, source) in policy.spec.sources.iter().enumerate() {
        if source.unpack.is_none() && !source.is_per_member() {
            resolver.add_source(position, source);
        }
    }
    resolver.add_bundles();
    resolver.add_member_sources();
    let Resolver { mut plan, items, meter, .. } = resolver;
    plan.problems.extend(items.values().filter_map(|item| item.body.as_ref().err().cloned()));
    plan.problems.sort();
    plan.problems.dedup();
    let (staged, immediate): (Vec<_>, Vec<_>) = items.into_values().partition(|item| {
        let (kind, choice) =
            (item.key.kind(), policy.source(item.rule()).and_then(|it| it.rollout));
        // Only consumers judge a forward value, so a bundle's workloads would skip the stages.
        let is_unjudged =
            choice == Some(SourceRollout::Forward) && item.bundle.is_some() && !kind.is_config();
        is_staged(policy, kind, choice.filter(|_| !is_unjudged))
    });
    let target = policy.spec.target.clone().filter(|_| policy.owner.namespace().is_none());
    let content =
        |items| Arc::new(Content::new(items, policy.spec.overrides.clone(), target.clone()));
    plan.immediate = content(immediate);
    if policy.spec.rollout.is_some() {
        plan.staged = content(staged);
    }
    meter.settle(&mut plan);
    plan
}

struct Resolver<'a> {
    installation: &'a Installation,
    policy: &'a Policy,
    host: &'a mut dyn Host,
    previous: Option<&'a Plan>,
    /// The result so far, without its items.
    plan: Plan,
    items: HashMap<ObjectKey, Arc<Item>>,
    /// The sources that have an item.
    used: HashSet<ObjectKey>,
    meter: Meter<'a>,
}

impl Resolver<'_> {
    fn namespace_labels(&mut self) -> Option<Labels> {
        let key = ObjectKey::new(Kind::namespace(), "", self.policy.owner.namespace()?);
        let found = self.objects(&Lookup::core(&key))?;
        Some(Labels::deserialize(&found.first()?["metadata"]["labels"]).unwrap_or_default())
    }

    fn add_source(&mut self, position: usize, rule: &Source) {
        if let Some(first) = self.policy.spec.sources[..position].iter().position(|it| it == rule) {
            let matches = self.plan.matched_sources.contains(&first);
            return self.plan.matched_sources.extend(matches.then_some(position));
        }
        let checked = self.or_report(position, self.check_source(rule));
        let Some(namespaces) = checked.and_then(|()| self.namespaces_of(rule)) else {
            return self.add_unread(rule, self.policy.owner.namespace());
        };
        for namespace in namespaces {
            self.add_objects(position, rule, &Lookup::of(rule, namespace.as_deref()));
        }
    }

    /// The value of `result`. An error is recorded against the entry at `position` in `spec.sources`.
    fn or_report<T>(&mut self, position: usize, result: Result<T, Problem>) -> Option<T> {
        let about = |problem: Problem| problem.about(format!("sources[{position}]"));
        result.map_err(|problem| self.plan.problems.push(about(problem))).ok()
    }

    /// The namespaces to read, in which `None` is the cluster scope. `None` if they are not known.
    fn namespaces_of(&mut self, rule: &Source) -> Option<Vec<Option<String>>> {
        let Some(labels) = rule.namespace_selector.clone() else {
            return Some(vec![self.policy.namespace_of(rule).map(Into::into)]);
        };
        let (kind, version) = (Kind::namespace(), "v1".into());
        let found = self.objects(&Lookup { kind, version, namespace: None, name: None, labels })?;
        let names = found.iter().filter_map(|namespace| namespace["metadata"]["name"].as_str());
        let names = names.filter(|name| !self.installation.is_system(name));
        Some(names.map(|name| Some(name.into())).collect())
    }

    fn objects(&mut self, lookup: &Lookup) -> Option<Vec<Arc<Value>>> {
        match self.meter.admit(lookup).then(|| self.host.look_up(lookup))? {
            Found::Objects(objects) => {
                self.meter.add_matches(lookup, objects.len());
                return Some(objects);
            }
            Found::OverBudget => {
                self.plan.problems.push(too_many_source_bytes(lookup.namespace.as_deref()))
            }
            Found::Loading => self.plan.loading = true,
            Found::Failed(cause) => {
                let message = format!("cannot read {} on the host: {cause}", lookup.kind);
                self.plan.problems.push(Problem::new(Reason::SourceUnreadable, message));
            }
        }
        None
    }

    fn add_objects(&mut self, position: usize, rule: &Source, lookup: &Lookup) {
        let Some(objects) = self.objects(lookup) else {
            return self.add_unread(rule, lookup.namespace.as_deref());
        };
        let namespace = lookup.namespace.as_deref().unwrap_or_default();
        // Across namespaces, a name is a filter: no one namespace has to have it.
        let required = rule.name.as_ref().filter(|_| rule.namespace_selector.is_none());
        if let Some(name) = required.filter(|_| objects.is_empty()) {
            let source = ObjectKey::new(lookup.kind.clone(), namespace, name);
            let message = "it does not exist on the host; its copies stay as they are";
            self.add_missing(&source, Some(position), message);
            self.add_unread_dependencies(rule, lookup.namespace.as_deref());
        }
        for object in &objects {
            if self.meter.is_exceeded(namespace) {
                return;
            }
            let Some(source) = ObjectKey::of(&lookup.kind, object) else { continue };
            if source.namespace() != namespace {
                let remedy = match namespace {
                    "" => "is namespaced; give namespace or namespaceSelector",
                    _ => "is cluster-scoped; it needs a ClusterPropagation, and no namespace",
                };
                self.or_report(position, invalid(&format!("{} {remedy}", lookup.kind)));
                return self.add_unread(rule, None);
            }
            if (required.is_none() && self.why_never_copied(&source, object).is_some())
                || is_skipped(rule, &source, object)
            {
                continue;
            }
            self.plan.matched_sources.insert(position);
            let mut item = self.item(&source, object, Some(position));
            if rule.with_dependencies && item.body.is_ok() {
                self.add_dependencies(Arc::make_mut(&mut item), rule, object);
            }
            self.insert(item);
        }
    }

    fn why_never_copied(&self, source: &ObjectKey, object: &Value) -> Option<&'static str> {
        let credentials = source.kind().is_secret()
            && source.namespace() == self.installation.namespace
            && self.host.holds_credentials(source.name());
        never_copied(source.kind(), source.name(), object)
            .or(credentials.then_some("it holds a member's credentials"))
    }

    fn item(&self, source: &ObjectKey, object: &Arc<Value>, position: Option<usize>) -> Arc<Item> {
        let selected = Selected { policy: self.policy, source, position };
        if let Some(why) = self.why_never_copied(source, object) {
            return selected.failed(refusal(why));
        }
        let built_from = BuiltFrom { rule: position, version: ResourceVersion::of(object) };
        let known = self.previous.and_then(|plan| plan.item(&selected.key()));
        let known = known
            .filter(|it| it.source == *source && it.built_from == built_from && it.body.is_ok());
        known.map_or_else(|| Arc::new(selected.build(object)), Arc::clone)
    }

    fn add_missing(&mut self, source: &ObjectKey, position: Option<usize>, message: &str) {
        let selected = Selected { policy: self.policy, source, position };
        self.insert(selected.failed(Problem::new(Reason::SourceMissing, message)));
    }

    /// Records that `rule` could not be read in `namespace`, or in any namespace.
    fn add_unread(&mut self, rule: &Source, namespace: Option<&str>) {
        let name = rule.rename.clone().or_else(|| rule.name.clone());
        let unread = self.unread(rule.group_kind(), namespace, rule.rollout);
        self.plan.unread.push(UnreadSource { name, ..unread });
        self.add_unread_dependencies(rule, namespace);
    }

    fn unread(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        choice: Option<SourceRollout>,
    ) -> UnreadSource {
        let namespace = namespace.filter(|_| self.policy.spec.target.is_none());
        let namespace = self.policy.owner.namespace().or(namespace).map(Into::into);
        UnreadSource { staged: is_staged(self.policy, &kind, choice), kind, namespace, name: None }
    }

    /// When sources lead to one key, a name beats a selector, and either beats a dependency.
    fn insert(&mut self, item: Arc<Item>) {
        let is_new = !self.items.contains_key(&item.key);
        self.meter.add_item(&item, is_new);
        self.plan.overlaps |= is_new && !self.used.insert(item.source.clone());
        let rank = |item: &Item| self.policy.source(item.rule()).map(|rule| rule.name.is_some());
        let Some(held) = self.items.get_mut(&item.key) else {
            self.items.insert(item.key.clone(), item);
            return;
        };
        self.plan.overlaps = true;
        if rank(&item) > rank(held) {
            *held = item;
        } else if rank(&item) == rank(held)
            && (held.body != item.body || held.substitute != item.substitute)
        {
            let message = "several sources would be copied to this name, with different content; rename one with as";
            let held = Arc::make_mut(held);
            held.body = Err(Problem::new(Reason::DuplicateTarget, message).about(&item.key));
            held.parts = None;
        }
    }
}
