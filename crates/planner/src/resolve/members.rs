//! Sources whose name has a placeholder, and so differs by member.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use confed_api::{Problem, Reason, Source};
use confed_model::ObjectKey;

use super::{Resolver, checks::invalid, items::Selected};
use crate::{
    Item, Lookup, Member, MemberParts,
    copy::{Substitution, matches_glob},
};

impl Resolver<'_> {
    /// Adds them after all others, of which none may send one member's source to the rest unasked.
    pub(super) fn add_member_sources(&mut self) {
        let policy = self.policy;
        let rules = policy.spec.sources.iter().enumerate();
        let rules = rules.filter(|(_, it)| it.is_per_member() && it.unpack.is_none());
        let mut items = Vec::new();
        for (position, rule) in rules {
            let members = self.host.members();
            let namespace = policy.namespace_of(rule);
            // Also if the entry is refused or unread, since the selectors beside it go on.
            self.withhold(position, rule, members.as_deref().unwrap_or_default());
            let checked = self.check_source(rule).and_then(|()| check(rule));
            let members = checked.and_then(|()| {
                let message = "its name differs by member, and the members cannot be listed";
                members.ok_or_else(|| Problem::new(Reason::SourceUnreadable, message))
            });
            match self.or_report(position, members).and_then(|it| self.parts(position, rule, &it)) {
                Some(parts) => items.extend(self.group(position, rule, parts)),
                // Without `as`, its copies may have any name.
                None => self.add_unread(&Source { name: None, ..rule.clone() }, namespace),
            }
            self.plan.overlaps = true;
        }
        items.into_iter().for_each(|item| self.insert(Arc::new(item)));
    }

    /// Keeps the objects whose names fit `rule` from going to all members, unless an entry names them.
    ///
    /// A selector skips those of the known `members`. Any other may be that of a member which has
    /// left or is yet to join, or be meant for all, so a person has to say.
    fn withhold(&mut self, position: usize, rule: &Source, members: &[Member]) {
        let (policy, template) = (self.policy, rule.name.as_deref().unwrap_or_default());
        let (kind, glob) = (rule.group_kind(), glob_of(template));
        let private: HashSet<_> = members.iter().flat_map(|it| name_in(template, it)).collect();
        self.items.retain(|_, item| {
            let (source, entry) = (&item.source, policy.source(item.rule()));
            let may_be_private = *source.kind() == kind
                && policy.namespace_of(rule).is_none_or(|it| it == source.namespace())
                && item.bundle.is_none()
                && entry.is_none_or(|entry| entry.name.is_none())
                && matches_glob(&glob, source.name());
            if may_be_private && entry.is_some() && private.contains(source.name()) {
                return false;
            }
            if may_be_private && item.body.is_ok() {
                let message = format!(
                    "its name fits sources[{position}], so it may be one member's own; to send it to all, list it by name, or else keep selectors and workloads from taking it"
                );
                let problem = Problem::new(Reason::SourceRefused, message).about(source);
                Arc::make_mut(item).body = Err(problem);
            }
            true
        });
    }

    /// The item of each placed member. `None` while one of their sources has not been read.
    fn parts(&mut self, position: usize, rule: &Source, members: &[Member]) -> Option<MemberParts> {
        let (policy, template) = (self.policy, rule.name.as_deref().unwrap_or_default());
        let namespace = policy.namespace_of(rule);
        let (mut parts, mut are_read) = (MemberParts::new(), true);
        for member in members {
            if !policy.spec.placement.matches(member.name.as_str(), &member.labels) {
                continue;
            }
            let name = name_in(template, member);
            let source = self.source_key(rule, name.as_deref().unwrap_or(template));
            let selected = Selected { policy, source: &source, position: Some(position) };
            let lookup =
                name.map(|name| Lookup { name: Some(name), ..Lookup::of(rule, namespace) });
            let found = lookup.map(|lookup| self.objects(&lookup));
            let mut part = match found.as_ref().map(|objects| objects.as_deref()) {
                Ok(Some([object, ..]))
                    if ObjectKey::of(source.kind(), object).as_ref() == Some(&source) =>
                {
                    self.plan.matched_sources.insert(position);
                    self.item(&source, object, Some(position))
                }
                Ok(Some([_, ..])) => {
                    let message =
                        "its kind's scope differs; give namespace only for a namespaced kind";
                    selected.failed(Problem::new(Reason::InvalidSource, message))
                }
                Ok(Some([])) => {
                    let message = "it does not exist on the host; the member's copy stays as it is";
                    selected.failed(Problem::new(Reason::SourceMissing, message))
                }
                Ok(None) => {
                    are_read = false;
                    continue;
                }
                Err(problem) => selected.failed(problem.clone()),
            };
            // It is this member's problem, and not the plan's.
            if let Err(Problem { reason, message, .. }) = &part.body {
                let problem = Problem::new(reason.clone(), format!("{source}: {message}"));
                Arc::make_mut(&mut part).body = Err(problem);
            }
            parts.insert(member.name.clone(), part);
        }
        are_read.then_some(parts)
    }

    /// One item for each key that the copies have: with `as`, one for all members.
    fn group(&self, position: usize, rule: &Source, parts: MemberParts) -> Vec<Item> {
        let mut by_source = BTreeMap::<_, MemberParts>::new();
        for (member, part) in parts {
            let template = rule.name.as_deref().filter(|_| rule.rename.is_some());
            let source = self.source_key(rule, template.unwrap_or(part.source.name()));
            by_source.entry(source).or_default().insert(member, part);
        }
        let items = by_source.into_iter().map(|(source, parts)| {
            let selected =
                Selected { policy: self.policy, source: &source, position: Some(position) };
            let mut item = selected.with_body(Err(Problem::default())).with_parts(parts);
            item.substitute = rule.substitute;
            item
        });
        items.collect()
    }

    fn source_key(&self, rule: &Source, name: &str) -> ObjectKey {
        ObjectKey::new(rule.group_kind(), self.policy.namespace_of(rule).unwrap_or_default(), name)
    }
}

fn check(rule: &Source) -> Result<(), Problem> {
    let name = rule.name.as_deref().unwrap_or_default();
    let message = if rule.namespace_selector.is_some() || rule.with_dependencies {
        "a name with a placeholder cannot go with namespaceSelector or withDependencies"
    } else if name.matches("${").count() != name.matches("${member.").count() {
        "a name can have only the member's name, labels and annotations as placeholders"
    } else if rule.rename.is_none() && name.replace("${member.name}", "").contains("${") {
        "a name with a label or an annotation in it needs as, to name the copy"
    } else if rule.rename.as_deref().is_some_and(|it| it.contains("${")) {
        "as cannot have a placeholder"
    } else {
        return Ok(());
    };
    invalid(message)
}

/// `template` with a `*` for each placeholder.
fn glob_of(template: &str) -> String {
    let mut pieces = template.split("${");
    let head = pieces.next().unwrap_or_default();
    let tails = pieces.map(|piece| piece.split_once('}').map_or("", |(_, tail)| tail));
    [head].into_iter().chain(tails).collect::<Vec<_>>().join("*")
}

/// The name that `template` gives in `member`.
fn name_in(template: &str, member: &Member) -> Result<String, Problem> {
    let name = Substitution::new(member, "").in_text(template)?;
    let is_valid = (1..=253).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
    let message = "for this member, that is not a name that an object can have";
    is_valid.then_some(name).ok_or_else(|| Problem::new(Reason::SubstitutionFailed, message))
}
