//! The dry runs before a write, and what they show.
//!
//! A copy is right when it is what a create would give. Admission may treat a create and an update
//! differently, so where a member does not hold exactly what was asked for, both are tried.

use confed_model::{Action, Digest, ObjectKey, Operation, Verification};
use serde_json::Value;

use super::{Write, reclaim::is_from_source};
use crate::{
    copy::{
        bytes, contains,
        field_set::{FieldPath, find, find_mut, is_content, position},
        managed_content,
        managers::own_fields,
    },
    kinds::{defaults::derived_from, strip_server_fields},
};

/// What the member answered to a [`preview`](Write::preview).
#[derive(Clone, Copy)]
pub enum Preview<'a> {
    /// The copy would be this.
    Accepted(&'a Value),
    /// A field would change that cannot.
    Immutable,
    /// It was refused for another reason.
    Refused,
}

impl Write {
    /// Whether dry runs may show that the write is needless, or has to be another.
    pub fn needs_dry_run(&self) -> bool {
        self.seen().is_some_and(|seen| {
            // A ConfigMap or Secret that someone was seen to change is simply written again.
            let is_plain_drift =
                self.kind().is_config() && seen.verification == Verification::Changed;
            (seen.content != seen.requested && !is_plain_drift)
                || (seen.expires && seen.requested == self.body.digest())
                || !self.dropped().is_empty()
        })
    }

    /// A dry run that shows the copy as it will be. No dry run of an apply could follow a
    /// [`preparation`](Self::preparation) that was not made, so there it is of the whole object.
    pub fn preview(&self) -> Operation {
        let prepared = self.update.as_deref().filter(|_| self.preparation().is_some());
        let whole = prepared
            .and_then(|update| Some(update.merged(update.object()?, &self.updated_object(update))));
        let request = |object| self.request(Action::Replace(bytes(&object))).strict();
        whole.map_or_else(|| self.operation.clone(), request).dry_run()
    }

    /// A dry run of a create under the copy's own name. If the object is acceptable, it fails for
    /// no other reason than that the name is taken.
    pub fn acceptance_check(&self) -> Operation {
        self.request(Action::Create(bytes(&self.fresh_object()))).strict().dry_run()
    }

    /// A dry run that shows what creating the copy afresh would give. It needs a name that is free.
    pub fn fresh_create(&self) -> Operation {
        let key = self.key();
        let updated = self.update.as_ref().map(|update| self.updated_object(update));
        let mut object = updated.unwrap_or_else(|| self.fresh_object());
        let name = dry_run_name(key);
        object["metadata"]["name"] = name.as_str().into();
        object["metadata"]["resourceVersion"].take();
        let mut operation = self.creation(object).dry_run();
        operation.key = ObjectKey::new(key.kind().clone(), key.namespace(), &name);
        operation
    }

    /// The `reply` to [`fresh_create`](Self::fresh_create), as it would be under the copy's own name.
    pub fn under_own_name(&self, reply: &Value) -> Value {
        let key = self.key();
        let [temporary, own] =
            [&dry_run_name(key), key.name()].map(|name| Value::from(name).to_string());
        let text = reply.to_string().replace(temporary.trim_matches('"'), own.trim_matches('"'));
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// The verification of the copy, if it already equals the `reply` to a dry run.
    pub fn confirmed_by(&self, reply: &Value) -> Option<Verification> {
        self.confirmed_as(&self.own_part(reply), reply)
    }

    /// The verification of the copy, if it already holds what [`matching`](Self::matching) found.
    pub fn confirmed(&self) -> Option<Verification> {
        let admitted = self.update.as_ref()?.admitted.as_ref()?;
        self.confirmed_as(admitted, admitted)
    }

    /// The verification of a copy that cannot be updated to what was asked for, although nobody has touched it:
    /// confed still holds just the fields that it holds in `fresh`, in the same order. Admission that depends on the name explains the difference.
    pub fn confirmed_as_untouched(&self, fresh: &Value) -> Option<Verification> {
        let update =
            self.update.as_ref().filter(|it| it.seen.verification == Verification::Unverified)?;
        // To reorder a list takes no field from its manager.
        let held = |object| {
            let part = self.own_part(object);
            let paths = own_fields(object).0.into_iter().filter(|path| is_from_source(path));
            paths.map(move |path| (position(&part, &path), path))
        };
        let is_untouched = update.seen.requested == self.body.digest()
            && !self.kind().is_config()
            && held(update.object()?).eq(held(fresh));
        is_untouched.then_some(Verification::Altered)
    }

    /// The write that gives what a create gave as `fresh`, if that is known.
    pub fn matching(&self, fresh: Option<&Value>, preview: Preview) -> Self {
        let kind = self.kind();
        let created = fresh.map(|fresh| self.own_part(fresh)).filter(Value::is_object);
        let updated = if let Preview::Accepted(updated) = preview { updated } else { &Value::Null };
        // A webhook that acts on updates too must not be given its own result again.
        let is_matched = |created: &Value| match kind.is_config() {
            true => self.own_part(updated) == *created,
            false => contains(updated, created),
        };
        let mut admitted = created.clone().filter(|created| !is_matched(created));

        // Some fields are filled in only on creation, such as the class of an Ingress, or a Service's IP family policy.
        let mut fresh = fresh.cloned().unwrap_or_default();
        strip_server_fields(kind, &mut fresh);
        let (live, on_host) =
            (self.live().unwrap_or(&Value::Null), self.body.with_host_values().to_value());
        let is_unlike_fresh =
            |path: &&FieldPath| find(updated, path).is_none_or(|it| Some(it) != find(&fresh, path));
        for path in self.dropped().iter().filter(is_unlike_fresh) {
            // The host's value, in a copy that cannot lose it, must not stop all other changes.
            let is_fixed = |value: &&Value| {
                matches!(preview, Preview::Immutable) && find(&on_host, path) == Some(value)
            };
            let Some(value) = find(live, path).filter(is_fixed).or_else(|| find(&fresh, path))
            else {
                continue;
            };
            let content = admitted.get_or_insert_with(|| self.body.to_value());
            if let Some((step, parent)) = path.split_last()
                && let Some(Value::Object(fields)) = find_mut(content, parent)
            {
                let name = step.trim_start_matches("f:");
                fields.insert(name.into(), value.clone());
                // A value that is spelled out can suppress another's default, as a Job's parallelism does.
                for derived in derived_from(name) {
                    if let Some(default) = find(&fresh, parent).and_then(|it| it.get(derived)) {
                        fields.entry(derived).or_insert_with(|| default.clone());
                    }
                }
            }
        }
        self.changed(|update| {
            update.differs_from_fresh = created.is_some_and(|it| Digest::of(&it) != update.content);
            update.admitted = admitted;
        })
    }

    fn confirmed_as(&self, own_part: &Value, object: &Value) -> Option<Verification> {
        let update = self.update.as_ref().filter(|it| it.seen.requested == self.body.digest())?;
        let mut shown = update.seen.clone();
        shown.content = Digest::of(own_part);
        let is_same = shown.content == update.content && self.preparation().is_none();
        self.verification_in(&shown, object).filter(|_| is_same)
    }

    /// The plain fields that the write removes from a map that stays.
    fn dropped(&self) -> Vec<FieldPath> {
        let shared = self.update.as_ref().filter(|_| !self.kind().is_config());
        let Some((update, live)) = shared.zip(self.live()) else { return Vec::new() };
        let (wanted, held) = (self.body.to_value(), update.reclaim.with_own(live));
        let is_dropped = |path: &&FieldPath| {
            let Some((name, parent)) = path.split_last() else { return false };
            is_content(path)
                && name.starts_with("f:")
                && *name != "f:replicas"
                && find(live, path).is_some_and(|value| !value.is_object() && !value.is_array())
                && find(&wanted, path).is_none()
                && find(&wanted, parent).is_some()
        };
        held.0.iter().filter(is_dropped).cloned().collect()
    }

    fn own_part(&self, object: &Value) -> Value {
        managed_content(self.kind(), object.clone())
    }
}

/// An unused name that is valid wherever the copy's name is. It has the same prefix, for admission rules that match names.
fn dry_run_name(key: &ObjectKey) -> String {
    let start: String = key.name().chars().take(36).collect();
    let digest = Digest::of_bytes(key.name().as_bytes()).to_string();
    format!("{}-dry-run-{digest:.6}", start.trim_end_matches(['-', '.']))
}
