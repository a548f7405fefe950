//! Which data a release would change in a member.
//!
//! That is worked out from what was released last. Where that is not known, as after an edit made
//! while no leader ran, the copies that have consumers are read in the member.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use confed_model::{Digest, ObjectKey};
use confed_planner::{
    Content, Member,
    rollout::{
        ContentDigests, CopyDigests, Delivery, KeyChange, ReleaseDiff, Revision, Visibility,
    },
};

use super::{members::MemberCache, reads::LiveCopy};
use crate::catalog::{Copies, DueContent};

/// Digests, with what they were made from. The weak references keep those addresses from reuse.
struct Made(Weak<Content>, Option<Weak<Member>>, Arc<ContentDigests>);

/// The digests of the contents in use: one entry for all members, unless they vary by member.
#[derive(Default)]
pub(super) struct DigestCache(HashMap<(usize, usize), Made>);

impl DigestCache {
    pub(super) fn known(
        &self,
        content: &Arc<Content>,
        member: &Arc<Member>,
    ) -> Option<&Arc<ContentDigests>> {
        let content = Arc::as_ptr(content).addr();
        let made =
            [0, Arc::as_ptr(member).addr()].into_iter().find_map(|it| self.0.get(&(content, it)));
        made.map(|made| &made.2)
    }

    pub(super) fn of(
        &mut self,
        content: &Arc<Content>,
        cached: &MemberCache,
    ) -> Arc<ContentDigests> {
        if let Some(digests) = self.known(content, &cached.member.cluster) {
            return Arc::clone(digests);
        }
        let seen = |key: &ObjectKey, body| {
            cached.delivered.as_ref()?.get(key).filter(|it| it.body == body).cloned()
        };
        let digests = Arc::new(ContentDigests::of(content, &cached.member.cluster, seen));
        let member =
            ContentDigests::varies(content).then(|| Arc::downgrade(&cached.member.cluster));
        let key = (Arc::as_ptr(content).addr(), member.as_ref().map_or(0, |it| it.as_ptr().addr()));
        self.0.insert(key, Made(Arc::downgrade(content), member, Arc::clone(&digests)));
        digests
    }

    pub(super) fn of_release(
        &mut self,
        content: DueContent,
        cached: &MemberCache,
    ) -> Option<ReleaseDigests> {
        let DueContent { due, gone, added } = content;
        let immediate = self.of(&due.immediate?, cached);
        let staged = due.staged.map(|content| self.of(&content, cached));
        let staged_digest = staged.as_ref().map(|it| it.digest.to_string()).unwrap_or_default();
        let moves = gone.keys().map(|key| format!("-{key}"));
        let moves: String = moves.chain(added.keys().map(|key| format!("+{key}"))).collect();
        let text = format!("{}{staged_digest}{moves}", immediate.digest);
        let fingerprint = format!("{:.16}", Digest::of_bytes(text.as_bytes()).to_string());
        Some(ReleaseDigests { immediate, staged, gone, added, fingerprint })
    }

    pub(super) fn forget_unused(&mut self) {
        self.0.retain(|_, Made(content, member, _)| {
            content.strong_count() > 0 && member.as_ref().is_none_or(|it| it.strong_count() > 0)
        });
    }
}

/// The digests of all that one member is given.
pub(super) struct ReleaseDigests {
    immediate: Arc<ContentDigests>,
    staged: Option<Arc<ContentDigests>>,
    /// The copies that are to be deleted.
    gone: Copies,
    /// The copies that a rollback would delete, if they have to be created.
    added: Copies,
    fingerprint: String,
}

impl ReleaseDigests {
    pub(super) fn is(&self, delivery: Option<&Delivery>) -> bool {
        delivery.is_some_and(|delivery| delivery.fingerprint == self.fingerprint)
    }

    fn get(&self, key: &ObjectKey) -> Option<&CopyDigests> {
        self.immediate.entries.get(key).or_else(|| self.staged.as_ref()?.entries.get(key))
    }

    /// Each copy, and whether it is staged.
    fn entries(&self) -> impl Iterator<Item = (&ObjectKey, &CopyDigests, bool)> {
        let staged = self.staged.iter().flat_map(|staged| &staged.entries);
        let staged = staged.filter(|(key, _)| !self.immediate.entries.contains_key(key));
        (self.immediate.entries.iter().map(|(key, entry)| (key, entry, false)))
            .chain(staged.map(|(key, entry)| (key, entry, true)))
    }
}

impl MemberCache {
    /// What `release`, with `revision` in it, changes. The error lists the copies to read first.
    pub(super) fn diff(
        &self,
        release: &ReleaseDigests,
        revision: Option<&Revision>,
        last: Option<&Delivery>,
    ) -> Result<ReleaseDiff, Vec<ObjectKey>> {
        let mut change =
            ReleaseDiff { fingerprint: release.fingerprint.clone(), ..Default::default() };
        let last_revision = last.and_then(|last| last.revision.as_ref());
        if !release.is(last) || revision != last_revision {
            change.covered =
                release.entries().map(|it| it.0).chain(release.gone.keys()).cloned().collect();
            let staged = release.staged.iter().flat_map(|staged| staged.entries.keys());
            change.configuration = staged.filter(|key| key.kind().is_config()).cloned().collect();
        }
        if release.is(last) {
            return Ok(change);
        }
        if !matches!(self.member.visibility, Visibility::Full(_) | Visibility::Partial(_)) {
            return Err(Vec::new());
        }
        let (held, found) = (self.delivered.as_ref(), &self.reads.copies);
        // Before its first revision, a member's pods cannot have been running on an absent copy.
        let creation_counts = last_revision.is_some();
        let unsure = matches!(self.member.visibility, Visibility::Partial(_))
            && last.is_some()
            && held.is_none();

        let was_gone = |key| held.is_some_and(|held| held.gone.contains_key(key));
        let used = |key: &ObjectKey| {
            unsure || self.index(key.namespace()).is_some_and(|it| it.lock().is_used(key))
        };
        let (mut unknown, mut changed) = (Vec::new(), Vec::new());
        for (key, entry, staged) in release.entries() {
            let before = held.and_then(|held| held.get(key));
            if !key.kind().is_config() {
                if staged && before.map_or(revision != last_revision, |it| entry.rewrites(it)) {
                    change.rewritten.push(key.clone());
                    let is_ordered = before.is_some() && entry.ordered;
                    change.self_restarting.extend(is_ordered.then(|| key.clone()));
                }
                continue;
            }
            let from = |before: &CopyDigests| {
                (before.data != entry.data).then(|| entry.change_from(before))
            };
            let keys = match (before, found.get(key)) {
                (Some(before), _) => from(before),
                (None, Some(LiveCopy::Present { digests: live, marked })) => {
                    change.retained.extend(was_gone(key).then(|| key.clone()));
                    from(live).filter(|_| !marked || live.body != entry.body)
                }
                (None, None) if used(key) => {
                    unknown.push(key.clone());
                    continue;
                }
                (None, _) => (creation_counts || was_gone(key)).then(KeyChange::default),
            };
            changed.extend(keys.map(|keys| (key, staged, keys)));
        }
        for (key, staged) in release.gone.iter().filter(|(key, _)| key.kind().is_config()) {
            let exists = match (held.and_then(|held| held.get(key)), found.get(key)) {
                (Some(_), _) | (_, Some(LiveCopy::Present { marked: true, .. })) => true,
                (None, None) if !was_gone(key) && used(key) => {
                    unknown.push(key.clone());
                    false
                }
                _ => false,
            };
            changed.extend(exists.then(|| (key, *staged, KeyChange::deletion())));
        }
        for (key, staged, keys) in changed {
            if staged { &mut change.staged } else { &mut change.immediate }.push(key.clone());
            change.keys.insert(key.clone(), keys);
        }
        let is_known = |key| held.is_some_and(|held| held.added.contains_key(key));
        for (key, staged) in release.added.iter().filter(|(key, _)| !is_known(*key)) {
            match found.get(key) {
                None => unknown.push(key.clone()),
                Some(LiveCopy::Absent) => change.created.push((key.clone(), *staged)),
                Some(LiveCopy::Present { marked: false, .. }) => {
                    change.taken.push(key.clone());
                    change.overwritten.extend(staged.then(|| key.clone()));
                }
                Some(_) => {}
            }
        }
        unknown.sort_unstable();
        unknown.dedup();
        if unknown.is_empty() { Ok(change) } else { Err(unknown) }
    }
}
