//! What changes from one content to another, before it is rendered for any member.

use std::collections::BTreeSet;

use confed_client::Cluster;
use confed_model::{Kind, Owner};
use confed_planner::{Content, Policy, rollout::Revision};
use confed_rollout::{ObjectChange, StorageError, changed_objects, changed_spec, read_revision};
use serde_json::Value;

use crate::{Change, Diff, Error, Tenant, Verb, content_diff::ContentDiff};

/// How much of the content a reader sees.
#[derive(Clone, Copy)]
pub(crate) struct Disclosure<'a> {
    /// The kinds that the reader may read. `None` is all.
    pub(crate) kinds: Option<&'a [Kind]>,
    pub(crate) show_secrets: bool,
}

impl Diff {
    /// Reads two revisions of `policy` from the operator's `namespace`. Without `from`, all is new.
    pub(crate) async fn of_revisions(
        host: &Cluster,
        namespace: &str,
        policy: &Policy,
        (from, to): (Option<&str>, &str),
        disclosure: Disclosure<'_>,
    ) -> Result<Self, Error> {
        let read = async |name: &str| {
            let read = read_revision(host, namespace, policy, &name.into()).await;
            let why = match read {
                Ok(Some(content)) => return Ok(content),
                Ok(None) => format!(
                    "{name} is not in the history of {}; `confed rollout history` lists those that are",
                    policy.owner.describe()
                ),
                Err(StorageError::Host(error)) => {
                    return Err(Error::host(format!("read the checkpoints in {namespace}"), error));
                }
                Err(error) => format!("the checkpoint of {name} cannot be used: {error}"),
            };
            Err(Error::Refused(why))
        };
        let after = read(to).await?;
        let before = match from {
            Some(from) => read(from).await?,
            None => Content::default(),
        };
        let mut diff = Self::default();
        if let Some(specs) = changed_spec(&before, &after) {
            diff.add_spec(&policy.owner, specs, [&before, &after], disclosure);
        }
        diff.add_objects(&before, &after, disclosure);
        let has_same_sources = |from| Revision::from(from).base() == Revision::from(to).base();
        if from.is_some_and(|from| from != to && has_same_sources(from)) {
            let cause = "labels or annotations of members, which overrides or placeholders read";
            diff.unknown.push(format!("the sources are the same; what differs are {cause}"));
        }
        Ok(diff)
    }

    /// Adds a change to the spec of `owner`, whose sources are in `contents`.
    pub(crate) fn add_spec(
        &mut self,
        owner: &Owner,
        mut specs: [Value; 2],
        contents: [&Content; 2],
        disclosure: Disclosure,
    ) {
        let mut keys = contents.iter().flat_map(|content| content.items.keys());
        if keys.any(|key| key.kind().is_secret()) && !disclosure.show_secrets {
            mask_patches(&mut specs);
        }
        let [before, after] = specs;
        self.add(owner.describe(), ContentDiff { before, after, altered: false });
    }

    /// Adds the objects that differ between `from` and `to`.
    pub(crate) fn add_objects(&mut self, from: &Content, to: &Content, disclosure: Disclosure) {
        let is_hidden = |kind: &Kind| disclosure.kinds.is_some_and(|kinds| !kinds.contains(kind));
        for change in changed_objects(from, to) {
            let ObjectChange { key, source, before, after, .. } = change;
            let object = match change.is_per_member && source.name() != key.name() {
                true => format!("{key}, from {}", source.name()),
                false => key.to_string(),
            };
            if is_hidden(key.kind()) {
                self.unknown.push(format!("{key} differs, and you may not read its kind"));
            } else if change.is_from_secret && is_hidden(&Kind::secret()) {
                let why = "you may not read the Secret that is its bundle";
                self.unknown.push(format!("{key} differs, and {why}"));
            } else {
                let diff = ContentDiff { before, after, altered: false };
                self.add(object, diff.for_display(key.kind(), disclosure.show_secrets));
            }
        }
    }

    fn add(&mut self, object: String, diff: ContentDiff) {
        let verb = match (diff.before.is_null(), diff.after.is_null()) {
            (true, _) => Verb::Create,
            (_, true) => Verb::Remove,
            _ => Verb::Update,
        };
        self.changes.push(Change { object, ..Change::new(verb, diff) });
    }
}

/// Masks the values in the patches that may apply to a Secret.
fn mask_patches(specs: &mut [Value; 2]) {
    /// The patch of an override, and those of its files.
    fn patches(rule: &mut Value) -> Vec<&mut Value> {
        let fields = rule.as_object_mut().into_iter().flatten();
        let patches = fields.flat_map(|(name, value)| match name.as_str() {
            "patch" => vec![value],
            "files" => value.as_array_mut().into_iter().flatten().flat_map(patches).collect(),
            _ => Vec::new(),
        });
        patches.collect()
    }
    fn values(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
        let rules = spec.pointer_mut("/spec/overrides").and_then(Value::as_array_mut);
        (rules.into_iter().flatten())
            .filter(|rule| rule["source"]["kind"].as_str().is_none_or(|kind| kind == "Secret"))
            .flat_map(patches)
            .filter_map(Value::as_array_mut)
            .flatten()
            .filter_map(|operation| operation.get_mut("value"))
    }
    let [old, new] = specs.each_mut().map(|it| values(it).map(|it| it.clone()).collect::<Vec<_>>());
    for (spec, (other, changed)) in
        specs.iter_mut().zip([(new, "*** (before)"), (old, "*** (after)")])
    {
        for (position, value) in values(spec).enumerate() {
            *value = if other.get(position) == Some(value) { "***" } else { changed }.into();
        }
    }
}

/// What changes from the revision `from` to `to` in the rollout of `policy`.
///
/// It reads the checkpoints in the operator's `namespace`. A caller who may not is answered by the
/// operator instead, and never sees a Secret's values.
pub async fn diff_revisions(
    host: &Cluster,
    namespace: &str,
    (policy, kinds): (&Policy, BTreeSet<Kind>),
    revisions: (Option<&str>, &str),
    show_secrets: bool,
) -> Result<Diff, Error> {
    let disclosure = Disclosure { kinds: None, show_secrets };
    let diff = Diff::of_revisions(host, namespace, policy, revisions, disclosure).await;
    match (diff, policy.owner.namespace()) {
        (Err(Error::Forbidden(why)), _) if show_secrets => {
            Err(Error::Forbidden(format!("{why}, which --show-secrets needs")))
        }
        (Err(Error::Forbidden(_)), Some(namespace)) => {
            Tenant { host, namespace }.diff_revisions(policy.owner.name(), kinds, revisions).await
        }
        (diff, _) => diff,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use confed_model::ObjectKey;
    use confed_planner::{Item, copy::Body};
    use serde_json::json;

    use super::*;

    fn item(kind: Kind, name: &str) -> Item {
        let body = Body::new(&kind, json!({"data": {"password": "aHVudGVyMg=="}}));
        let key = |name| ObjectKey::new(kind.clone(), "shop", name);
        Item::new(key("db"), key(name), "v1", body)
    }

    /// The creation of `item`, for a reader of `kinds`.
    fn created(item: &Item, kinds: &[Kind]) -> Diff {
        let (mut diff, to) =
            (Diff::default(), Content::new([Arc::new(item.clone())], Vec::new(), None));
        diff.add_objects(
            &Content::default(),
            &to,
            Disclosure { kinds: Some(kinds), show_secrets: false },
        );
        diff
    }

    #[test]
    fn what_comes_out_of_a_secret_is_shown_only_to_a_reader_of_secrets() {
        let both = [Kind::config_map(), Kind::secret()];
        let [mut config_map, mut secret] = both.clone().map(|kind| item(kind, "db"));
        config_map.bundle = Some(ObjectKey::new(Kind::secret(), "shop", "app"));
        secret.bundle.clone_from(&config_map.bundle);
        let hidden = created(&config_map, &both[..1]);
        assert!(
            hidden.changes.is_empty()
                && hidden.unknown[0].contains("the Secret that is its bundle")
        );
        assert_eq!(created(&config_map, &both).changes.len(), 1);
        assert_eq!(created(&secret, &both).changes[0].after["data"]["password"], "***");
    }

    #[test]
    fn a_removal_has_the_form_that_every_version_answers_a_tenant_in() {
        let mut diff = Diff::default();
        diff.add("a".into(), ContentDiff { before: json!(1), ..ContentDiff::default() });
        let change = json!({"object": "a", "verb": "Delete", "before": 1, "after": null});
        assert_eq!(json!(diff), json!({"changes": [change], "notes": [], "unknown": []}));
        assert_eq!(serde_json::from_value::<Change>(change).unwrap().verb.to_string(), "remove");
    }

    #[test]
    fn the_source_of_each_member_is_named_and_masked() {
        let parts =
            ["eu", "us"].map(|it| (it.into(), item(Kind::secret(), &format!("db-{it}")).into()));
        let whole = item(Kind::secret(), "db-${member.name}").with_parts(parts.into());
        let diff = created(&whole, &[Kind::secret()]);
        let objects: Vec<_> = diff.changes.iter().map(|it| &*it.object).collect();
        assert_eq!(objects, ["Secret shop/db, from db-eu", "Secret shop/db, from db-us"]);
        assert!(diff.changes.iter().all(|it| it.after["data"]["password"] == "***"));
    }

    #[test]
    fn a_patch_of_a_file_in_a_secret_is_masked() {
        let mut specs = ["hunter1", "hunter2"].map(|value| {
            let files = json!([{"key": "db.yaml", "patch": [{"value": value}]}]);
            json!({"spec": {"overrides": [{"source": {"kind": "Secret"}, "files": files}]}})
        });
        mask_patches(&mut specs);
        assert!(specs[0] != specs[1] && !json!(specs).to_string().contains("hunter"));
    }

    #[test]
    fn a_patch_that_may_apply_to_a_secret_shows_only_whether_it_changes() {
        let spec = |value: &str| {
            let patch = json!([{"value": "same"}, {"value": value}]);
            let plain = json!({"source": {"kind": "ConfigMap"}, "patch": [{"value": "shown"}]});
            json!({"spec": {"overrides": [{"patch": patch}, plain]}})
        };
        let mut specs = [spec("old"), spec("new")];
        mask_patches(&mut specs);
        let mut expected = spec("*** (after)");
        expected["spec"]["overrides"][0]["patch"][0]["value"] = "***".into();
        assert_eq!(specs[1], expected);
        assert!(!specs[0].to_string().contains("old"));
    }
}
