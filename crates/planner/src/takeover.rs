//! Objects that have a wanted name and are not confed's.

use confed_api::OnConflict;
use confed_model::{Digest, ObjectKey, marks};
use serde_json::{Value, json};

use crate::{
    Member, Snapshot,
    comparison::named,
    copy::{Body, is_ownership_mark, managers::own_fields, object_field, path_of},
    kinds::{namespaces, platform},
    ownership::DesiredCopy,
    write::mark_content,
};

/// The digest mark of an object that was taken over, and whose content is yet to be written.
pub(crate) fn unwritten() -> Digest {
    Digest::of_bytes(b"")
}

/// Whether `object` was a copy at `key` until someone took the federation's label off.
fn was_released(key: &ObjectKey, object: &Value) -> bool {
    // Admission changes an object after the server has recorded who wrote what.
    let label = ["f:metadata".into(), "f:labels".into(), format!("f:{}", marks::FEDERATION)];
    object["metadata"]["annotations"][marks::TARGET] == path_of(key)
        && !own_fields(object).0.contains(&label[..])
}

impl Snapshot {
    /// Why `object` cannot become the copy of `want`, if so. `differences` are the fields in which it is not as wanted.
    pub(crate) fn takeover_conflict(
        &self,
        member: &Member,
        want: &DesiredCopy,
        object: &Value,
        differences: &[String],
    ) -> Option<String> {
        let (federation, key, metadata) = (want.federation, want.key, &object["metadata"]);
        let other = metadata["labels"][marks::FEDERATION].as_str().filter(|it| *it != federation);
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        Some(if let Some(other) = other {
            format!("it is a copy that belongs to the federation {other}")
        } else if let Some(owner) = owners.find(|owner| owner["controller"] == true) {
            let [kind, name] = ["kind", "name"].map(|it| owner[it].as_str().unwrap_or_default());
            format!("it exists, and is controlled by {kind} {name}")
        } else if metadata["deletionTimestamp"].is_string() {
            "it exists, is not confed's, and is being deleted".into()
        } else if member.is_host && self.is_source(key) {
            "the member is the host, and this object is a source; sources are never written to"
                .into()
        } else if let Some(why) = platform::cluster_local(key.kind(), key.name(), object) {
            format!("it exists, and is never taken over: {why}")
        } else if platform::published_by_platform(key, object).is_some() {
            "it exists, and is never taken over: the member's platform publishes it".into()
        } else if was_released(key, object) {
            let label = marks::FEDERATION;
            format!("it was released; give it the label {label}={federation} again to hand it back")
        } else if namespaces::was_created_by(federation, key.kind(), object) {
            return None;
        } else {
            match (want.plan.policy.spec.on_conflict, differences.is_empty()) {
            (OnConflict::Overwrite, _) | (OnConflict::Adopt, true) => return None,
            (OnConflict::Adopt, false) => format!("it exists with other content in {}, so Adopt leaves it; Overwrite would take it", named(differences)),
            (_, true) => "it exists with the same content, and is not confed's; onConflict: Adopt would take it".into(),
            (_, false) => "it exists with other content, and is not confed's; onConflict: Overwrite would take it".into(),
        }
        })
    }

    /// Whether `key` is a source, or may be one of those that have not been read.
    fn is_source(&self, key: &ObjectKey) -> bool {
        self.plans().any(|plan| {
            let mut sources = plan.items().flat_map(|item| item.each_source());
            plan.policy.owner.namespace().is_none_or(|own| own == key.namespace())
                && (plan.unread.iter().any(|source| source.kind == *key.kind())
                    || sources.any(|source| source.host_object() == key))
        })
    }
}

/// A merge patch for the metadata that strips the old manager's marks. Where that is all that is
/// needed it completes the copy; otherwise an ordinary update follows.
pub(crate) fn marks_patch(
    key: &ObjectKey,
    body: &Body,
    object: &Value,
    same_content: bool,
) -> Value {
    let (metadata, mut patch) = (&object["metadata"], json!({}));
    if same_content && key.kind().is_config() {
        patch = object_field(&mut body.to_value(), "metadata").take();
        mark_content(key, body, &mut patch);
    } else {
        object_field(&mut patch, "annotations")[marks::DIGEST] = unwritten().to_string().into();
    }
    for section in ["labels", "annotations"] {
        for (name, value) in metadata[section].as_object().into_iter().flatten() {
            let old = is_ownership_mark(key.kind(), object, name, value);
            if old && patch[section].get(name).is_none() {
                object_field(&mut patch, section)[name] = Value::Null;
            }
        }
    }
    patch
}
