//! The labels and annotations with which each revision is rendered for each member.
//!
//! Overrides and placeholders turn them into content. So a revision keeps those that a member had
//! when it met that revision, and a change that matters makes another one. The JSON is a stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use confed_api::Labels;
use confed_model::{Digest, MemberName, marks::LAST_APPLIED};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Revision;
use crate::Member;

/// The labels and annotations of a MemberCluster at some time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Profile {
    pub(crate) labels: Labels,
    annotations: Labels,
}

impl Profile {
    /// Those that `member` has now.
    pub fn of(member: &Member) -> Self {
        let mut annotations = member.annotations.clone();
        annotations.remove(LAST_APPLIED);
        Self { labels: member.labels.clone(), annotations }
    }

    /// Whether `member` still has these.
    pub fn describes(&self, member: &Member) -> bool {
        let annotations = member.annotations.iter().filter(|(key, _)| *key != LAST_APPLIED);
        self.labels == member.labels && annotations.eq(&self.annotations)
    }

    /// `member` as it was with these, as far as rendering asks.
    pub(crate) fn apply_to(&self, member: &Member) -> Member {
        Member {
            name: member.name.clone(),
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            allowed_namespaces: None,
            namespaces: None,
            windows: Default::default(),
            closed: None,
            confined_to: Vec::new(),
            ..*member
        }
    }
}

/// For each member, its profiles, each with the revisions and forward values that use it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Profiles(BTreeMap<MemberName, Vec<UsedProfile>>);

type UsedProfile = (Arc<Profile>, BTreeSet<Revision>);

impl Profiles {
    /// The profile with which `name` is rendered for `member`.
    pub fn get(&self, member: &MemberName, name: &Revision) -> Option<&Arc<Profile>> {
        let mut profiles = self.0.get(member)?.iter();
        profiles.find(|(_, names)| names.contains(name)).map(|(profile, _)| profile)
    }

    /// Gives `name` the present profile of each of `members` for which it has none.
    pub fn record(&mut self, members: &[&Member], name: &Revision) {
        for member in members {
            if self.get(&member.name, name).is_some() {
                continue;
            }
            let (profiles, present) =
                (self.0.entry(member.name.clone()).or_default(), Profile::of(member));
            match profiles.iter_mut().find(|(profile, _)| **profile == present) {
                Some((_, names)) => _ = names.insert(name.clone()),
                None => profiles.push((present.into(), [name.clone()].into())),
            }
        }
    }

    /// The name of the content `base` for `members` as they are now: one that `fits` them all,
    /// by preference from `preferred`, or else a new one.
    pub fn name<'a>(
        &'a self,
        base: &Revision,
        members: &[&Member],
        preferred: impl IntoIterator<Item = &'a Revision>,
        mut fits: impl FnMut(&Revision, &Member, &Arc<Profile>) -> bool,
    ) -> Revision {
        let names = self
            .0
            .values()
            .flatten()
            .flat_map(|(_, names)| names.range(base..).take_while(|name| name.base() == *base));
        let known: BTreeSet<_> = names.collect();
        if known.is_empty() {
            return base.clone();
        }
        let preferred = preferred.into_iter().filter(|name| known.contains(name));
        let fitting = preferred.chain(known.iter().copied()).find(|name| {
            members.iter().all(|member| {
                self.get(&member.name, name).is_none_or(|profile| fits(name, member, profile))
            })
        });
        fitting.cloned().unwrap_or_else(|| {
            let present: Vec<_> = members.iter().map(|it| (&it.name, Profile::of(it))).collect();
            base.variant(Digest::of(&json!(present)))
        })
    }

    pub(super) fn retain(
        &mut self,
        is_placed: impl Fn(&MemberName) -> bool,
        is_used: impl Fn(&Revision) -> bool,
    ) {
        self.0.retain(|member, profiles| {
            profiles.retain_mut(|(_, names)| {
                names.retain(&is_used);
                !names.is_empty()
            });
            is_placed(member) && !profiles.is_empty()
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
