//! The stored state of forward sources. Its JSON is a stored format, and holds no value.

use std::{collections::BTreeMap, ops::Not};

use confed_model::{MemberName, ObjectKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    content::TARGET_NAMESPACES,
    rollout::{Revision, State, state::Abort},
};

/// The forward sources, by the keys of their items.
pub(in crate::rollout) type ForwardSources = BTreeMap<ObjectKey, ForwardSource>;

/// One forward source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::rollout) struct ForwardSource {
    /// The last value that passed every stage.
    pub(in crate::rollout) passed: Option<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::rollout) rotation: Option<Box<Rotation>>,
    /// Since when the source has been [`Gone`](super::LatestValue::Gone).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) gone_since: Option<Timestamp>,
    /// It is a dependency that the last known good does not use, so only some members have it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(super) follows_revision: bool,
}

/// A value that has not passed every stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::rollout) struct Rotation {
    /// `None` is the removal of the source.
    pub(super) value: Option<Revision>,
    pub(super) phase: RotationPhase,
    /// The source itself has changed, so what the later members hold may be about to expire.
    #[serde(default)]
    pub(super) urgent: bool,
    /// Since when a malformed selector has held it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stages_unknown: Option<Timestamp>,
    /// Some workload was seen to read the source.
    pub(super) consumed: bool,
    /// The members that have left the value that passed, or are on their way back to it.
    pub(super) members: BTreeMap<MemberName, ValueAnalysis>,
    /// Since when each of these members could not be judged.
    pub(super) blocked: BTreeMap<MemberName, Timestamp>,
    /// Since when each of these stages has soaked this value, or one that it superseded.
    pub(super) soaking: BTreeMap<String, Timestamp>,
    /// A revision that was proven together with this value, and so must not overtake it.
    pub(super) precedes: Option<Revision>,
    /// With no value that passed: what each member's own copy held before this reached it. No
    /// member is given another's, which that one could have forged.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) found: BTreeMap<MemberName, Option<Revision>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum RotationPhase {
    #[default]
    Advancing,
    /// A consumer failed with this and other changes. This one is reverted in its member,
    /// to find the cause.
    Suspected(Suspicion),
    Stopped(Abort),
    /// Its source is gone, and the members that had it are on their way back.
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Suspicion {
    #[serde(rename = "setback")]
    pub(super) abort: Abort,
    pub(super) member: MemberName,
    pub(super) workload: ObjectKey,
    pub(super) since: Timestamp,
    /// The member's revision, if that is under suspicion too.
    pub(super) revision: Option<Revision>,
    /// The other values that the consumer was being judged on. If one changes, its recovery proves nothing.
    pub(super) others: Vec<(ObjectKey, Option<Revision>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ValueAnalysis {
    /// The value that the member is due.
    pub(super) value: Option<Revision>,
    /// Since when it has held that, with no outage.
    pub(super) held: Option<Timestamp>,
    pub(super) passed: bool,
}

/// Whether `copy` is one of those of the item at `item`.
pub(super) fn is_copy_of(item: &ObjectKey, copy: &ObjectKey) -> bool {
    (item.kind(), item.name()) == (copy.kind(), copy.name())
        && [copy.namespace(), TARGET_NAMESPACES].contains(&item.namespace())
}

impl ForwardSource {
    pub(in crate::rollout) fn due(&self, member: &MemberName) -> Option<&Revision> {
        let analysis = self.rotation.as_ref().and_then(|rotation| rotation.members.get(member));
        analysis.map_or_else(|| self.previous(member), |analysis| analysis.value.as_ref())
    }

    /// What `member` returns to after a failure.
    pub(in crate::rollout) fn previous(&self, member: &MemberName) -> Option<&Revision> {
        self.passed.as_ref().or_else(|| self.rotation.as_ref()?.found.get(member)?.as_ref())
    }

    pub(super) fn is_in_analysis(&self, member: &MemberName) -> bool {
        self.due(member) != self.previous(member)
    }

    /// Every value that some member is due, or may be.
    fn names(&self) -> impl Iterator<Item = &Revision> {
        let trying = self.rotation.iter().flat_map(|rotation| {
            let newest = Some(&rotation.value).filter(|_| !rotation.is_stopped());
            let analyses = rotation.members.values().map(|analysis| &analysis.value);
            newest.into_iter().chain(analyses).chain(rotation.found.values())
        });
        self.passed.iter().chain(trying.flatten())
    }
}

impl Rotation {
    /// Members keep the `earlier` value until their stage is reached. Its waits go on, so that a
    /// source that changes more often than a stage soaks still gets everywhere.
    pub(super) fn new(value: Option<Revision>, earlier: Option<Box<Self>>) -> Box<Self> {
        let mut rotation = earlier.unwrap_or_default();
        if rotation.phase != RotationPhase::Advancing {
            rotation.resume();
        }
        rotation.value = value;
        rotation.members.values_mut().for_each(|analysis| analysis.passed = false);
        rotation
    }

    /// Makes it advance, with its waits for members and soaks started afresh.
    pub(super) fn resume(&mut self) {
        self.phase = RotationPhase::Advancing;
        self.blocked.clear();
        self.soaking.clear();
    }

    pub(super) fn has_reached(&self, member: &MemberName) -> bool {
        self.members.get(member).is_some_and(|analysis| analysis.value == self.value)
    }

    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.phase, RotationPhase::Stopped(_))
    }

    /// Makes `member` due `value`.
    pub(super) fn assign(&mut self, member: &MemberName, value: Option<Revision>) {
        let analysis = ValueAnalysis { value, held: None, passed: false };
        self.members.insert(member.clone(), analysis);
    }

    /// Makes `member` due the value that `passed`, or else its own. Returns whether it had left that.
    pub(super) fn send_back(&mut self, member: &MemberName, passed: Option<&Revision>) -> bool {
        let previous = passed.or_else(|| self.found.get(member)?.as_ref()).cloned();
        let has_left = self.members.get(member).is_some_and(|analysis| analysis.value != previous);
        if has_left {
            self.assign(member, previous);
        }
        has_left
    }

    pub(super) fn subject(&self, key: &ObjectKey) -> String {
        match self.value {
            Some(_) => format!("the new value of {key}"),
            None => format!("the removal of {key}"),
        }
    }
}

impl State {
    /// The forward source of `copy` with its key, if it has a value that has not passed.
    pub(super) fn rotation_of(&self, copy: &ObjectKey) -> Option<(&ObjectKey, &ForwardSource)> {
        let find = |key: &ObjectKey| self.forward.get_key_value(key);
        let found = find(copy).or_else(|| find(&copy.in_namespace(TARGET_NAMESPACES)));
        found.filter(|(_, source)| source.rotation.is_some())
    }

    /// The key of the forward source of `copy`, if `member` is due a value that has not passed.
    pub(in crate::rollout) fn in_analysis(
        &self,
        member: &MemberName,
        copy: &ObjectKey,
    ) -> Option<&ObjectKey> {
        self.rotation_of(copy).filter(|(_, it)| it.is_in_analysis(member)).map(|(key, _)| key)
    }

    pub(super) fn rotation(&self, key: &ObjectKey) -> Option<&Rotation> {
        self.forward.get(key)?.rotation.as_deref()
    }

    /// The forward sources that are followed, each with the value that passed last.
    pub fn passed_values(&self) -> impl Iterator<Item = (&ObjectKey, Option<&Revision>)> {
        self.forward.iter().map(|(key, source)| (key, source.passed.as_ref()))
    }

    /// The values of forward sources that have to be kept. Any other is to be stored nowhere.
    pub fn kept_values(&self) -> impl Iterator<Item = &Revision> {
        self.forward.values().flat_map(ForwardSource::names)
    }

    /// The value that passed for the source at `key`, and the one that is under way or stopped.
    pub fn values_of(&self, key: &ObjectKey) -> [Option<&Revision>; 2] {
        let passed = self.forward.get(key).and_then(|source| source.passed.as_ref());
        [passed, self.rotation(key).and_then(|it| it.value.as_ref())]
    }

    /// Whether `value` of the source at `key` has failed.
    pub fn has_stopped(&self, key: &ObjectKey, value: &Revision) -> bool {
        self.rotation(key).is_some_and(|it| it.is_stopped() && it.value.as_ref() == Some(value))
    }
}

/// Stores [`ForwardSources`] as a list of pairs, since the keys of a JSON object are text.
pub(in crate::rollout) mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::ForwardSources;

    pub(in crate::rollout) fn serialize<S: Serializer>(
        map: &ForwardSources,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub(in crate::rollout) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<ForwardSources, D::Error> {
        Vec::deserialize(from).map(ForwardSources::from_iter)
    }
}
