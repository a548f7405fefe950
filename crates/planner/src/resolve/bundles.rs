//! `unpack`: the objects in a Propagation's bundles.
//!
//! The bundles of one Propagation count only together. While any is missing or wrong, none gives an
//! item, and every copy that they might hold stays as it is.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use confed_api::{Problem, Reason, Source, SourceRollout};
use confed_bundle::{Budget, Identity, ReadError, Scopes, check_parts, digest, is_installed};
use confed_model::{ObjectKey, ResourceVersion};
use serde_json::Value;

use super::{
    Resolver,
    items::{Selected, refusal},
};
use crate::{
    Item, Lookup, Policy,
    copy::{Body, from_manifest},
};

/// The bytes of manifests that the bundles of one Propagation may unpack to.
fn limit(policy: &Policy) -> usize {
    if policy.owner.namespace().is_some() { 8 << 20 } else { 64 << 20 }
}

/// Each write looks at all the other objects of its Propagation.
const MOST_OBJECTS: usize = 5000;

const EMPTY: &str = "it holds no object; to remove them all, take it out of sources";

/// A ConfigMap or Secret to unpack, and the position of the entry of `spec.sources` that says so.
struct Bundle {
    position: usize,
    key: ObjectKey,
    object: Arc<Value>,
}

/// What some bundles unpacked to, which holds until one of them changes.
#[derive(Debug)]
pub(crate) struct Unpacked {
    versions: Vec<(usize, ObjectKey, ResourceVersion)>,
    items: Result<Vec<Arc<Item>>, Problem>,
}

impl Resolver<'_> {
    pub(super) fn add_bundles(&mut self) {
        let rules = self.policy.spec.sources.iter().enumerate();
        let rules: Vec<_> = rules.filter(|(_, rule)| rule.unpack.is_some()).collect();
        if rules.is_empty() {
            return;
        }
        // Every bundle is looked up, so that all are watched and load together.
        let found: Vec<_> = rules.iter().map(|(at, rule)| self.bundles_of(*at, rule)).collect();
        if let Some(found) = found.into_iter().collect::<Option<Vec<_>>>() {
            let unpacked = self.unpacked(&found.into_iter().flatten().collect::<Vec<_>>());
            self.plan.unpacked = Some(Arc::clone(&unpacked));
            match &unpacked.items {
                Ok(items) => return items.iter().for_each(|item| self.insert(Arc::clone(item))),
                Err(problem) => self.plan.problems.push(problem.clone()),
            }
        }
        rules.iter().for_each(|(_, rule)| self.add_unread_bundle(rule));
    }

    /// `None` if they are not known, or may not be unpacked.
    fn bundles_of(&mut self, position: usize, rule: &Source) -> Option<Vec<Bundle>> {
        let checked = self.check_source(rule).and_then(|()| self.check_unpack(rule));
        self.or_report(position, checked)?;
        let namespace = self.policy.namespace_of(rule)?;
        let lookup = Lookup { version: "v1".into(), ..Lookup::of(rule, Some(namespace)) };
        let mut bundles = Vec::new();
        for object in self.objects(&lookup)? {
            let key = ObjectKey::of(&lookup.kind, &object)?;
            match self.why_never_copied(&key, &object) {
                Some(why) if rule.name.is_some() => {
                    self.plan.problems.push(refusal(why).about(key));
                    return None;
                }
                Some(_) => {}
                None => bundles.push(Bundle { position, key, object }),
            }
        }
        if let Some(name) = rule.name.as_ref().filter(|_| bundles.is_empty()) {
            let message = "the bundle does not exist on the host; its copies stay as they are";
            let key = ObjectKey::new(lookup.kind, namespace, name);
            self.plan.problems.push(Problem::new(Reason::SourceMissing, message).about(key));
            return None;
        }
        self.plan.matched_sources.extend((!bundles.is_empty()).then_some(position));
        bundles.sort_by(|one, other| one.key.cmp(&other.key));
        Some(bundles)
    }

    fn unpacked(&self, bundles: &[Bundle]) -> Arc<Unpacked> {
        let version = |it: &Bundle| (it.position, it.key.clone(), ResourceVersion::of(&it.object));
        let versions: Vec<_> = bundles.iter().map(version).collect();
        match self.previous.and_then(|plan| plan.unpacked.as_ref()) {
            Some(known) if known.versions == versions => Arc::clone(known),
            _ => Arc::new(Unpacked { versions, items: self.unpack(bundles) }),
        }
    }

    fn unpack(&self, bundles: &[Bundle]) -> Result<Vec<Arc<Item>>, Problem> {
        let policy = self.policy;
        check_parts(bundles.iter().map(|it| (&it.key, &*it.object)))
            .map_err(|(key, why)| Problem::new(Reason::BundleIncomplete, why).about(key))?;
        bundles.iter().try_for_each(|bundle| check_digest(policy, bundle))?;
        let limit = limit(policy);
        let (mut budget, mut size) = (Budget::new(limit), 0);
        let (mut scopes, mut objects) = (Scopes::default(), Vec::new());
        for bundle in bundles {
            let (rule, before) = (&policy.spec.sources[bundle.position], objects.len());
            let listed = rule.unpack.as_ref().and_then(|unpack| unpack.kinds());
            let mut reason = Reason::InvalidBundle;
            let result = confed_bundle::read(&bundle.object, &mut budget, |manifest| {
                let (object, origin) = (manifest.object, manifest.origin.to_string());
                if !is_installed(&object) {
                    return Ok(());
                }
                let identity = Identity::of(&object)
                    .map_err(|why| ReadError::Invalid(format!("{origin}: {why}")))?;
                let (key, kind) = (&identity.key, identity.key.kind());
                let invalid = |why: &str| ReadError::Invalid(format!("{origin}: {key}: {why}"));
                if kind.is_secret() && !bundle.key.kind().is_secret() {
                    return Err(invalid("a Secret comes only out of a Secret; move it to one"));
                }
                if listed.as_ref().is_some_and(|listed| !listed.contains(kind)) {
                    return Err(invalid("its kind is not in unpack.kinds"));
                }
                if let Err(problem) = self.check_kind(kind) {
                    reason = problem.reason;
                    return Err(invalid(&problem.message));
                }
                scopes.learn(&object);
                let body = from_manifest(key, object, &rule.exclude_metadata)
                    .map_err(|why| invalid(&why))?;
                // Aliases make an object larger than its text.
                size += body.size();
                if size > limit || objects.len() == MOST_OBJECTS {
                    return Err(ReadError::TooLarge(format!(
                        "{origin}: the bundles hold more than {} MiB, or {MOST_OBJECTS} objects",
                        limit >> 20
                    )));
                }
                objects.push(Parsed { bundle, origin, identity, body });
                Ok(())
            });
            let problem = match result {
                Err(ReadError::Invalid(why)) => Problem::new(reason, why),
                Err(ReadError::TooLarge(why)) => Problem::new(Reason::TooLarge, why),
                // A failed `helm template` leaves an empty file, which must not prune the add-on.
                Ok(()) if objects.len() == before => Problem::new(reason, EMPTY),
                Ok(()) => continue,
            };
            return Err(problem.about(&bundle.key));
        }
        items(policy, &scopes, &objects)
    }

    /// Records that the bundles of `rule` may hold any object of its kinds, staged or not.
    fn add_unread_bundle(&mut self, rule: &Source) {
        let listed = rule.unpack.as_ref().and_then(|unpack| unpack.kinds());
        for kind in listed.unwrap_or_else(|| self.installation.allowed_kinds.clone()) {
            for choice in [SourceRollout::Staged, SourceRollout::Immediate] {
                let unread = self.unread(kind.clone(), None, Some(choice));
                if !self.plan.unread.contains(&unread) {
                    self.plan.unread.push(unread);
                }
            }
        }
    }
}

/// An object in a bundle, before its namespace is settled.
struct Parsed<'a> {
    bundle: &'a Bundle,
    origin: String,
    identity: Identity,
    body: Body,
}

fn check_digest(policy: &Policy, bundle: &Bundle) -> Result<(), Problem> {
    let unpack = policy.spec.sources[bundle.position].unpack.as_ref();
    let Some(pinned) = unpack.and_then(|unpack| unpack.digest.as_ref()) else { return Ok(()) };
    let found = digest(&bundle.object);
    if found == *pinned {
        return Ok(());
    }
    let shown = if bundle.key.kind().is_secret() { String::new() } else { format!(", {found},") };
    let message = format!(
        "its digest{shown} is not the one in sources[{}].unpack.digest, so nothing changes; apply all that `confed pack` printed",
        bundle.position
    );
    Err(Problem::new(Reason::DigestMismatch, message).about(&bundle.key))
}

fn items(policy: &Policy, scopes: &Scopes, objects: &[Parsed]) -> Result<Vec<Arc<Item>>, Problem> {
    let mut items: BTreeMap<ObjectKey, (&Parsed, Arc<Item>)> = BTreeMap::new();
    for parsed in objects {
        let Parsed { bundle, origin, identity, body } = parsed;
        let refused = |reason, why: &str| {
            Problem::new(reason, format!("{origin}: {}: {why}", identity.key)).about(&bundle.key)
        };
        let source = locate(policy, scopes, bundle.key.namespace(), &identity.key)
            .map_err(|why| refused(Reason::InvalidBundle, why))?;
        let selected = Selected { policy, source: &source, position: Some(bundle.position) };
        let mut item = selected.with_body(Ok(body.clone()));
        item.version.clone_from(&identity.version);
        item.substitute = policy.spec.sources[bundle.position].substitute;
        item.bundle = Some(bundle.key.clone());
        item.built_from.version = ResourceVersion::of(&bundle.object);
        match items.entry(item.key.clone()) {
            Entry::Vacant(entry) => _ = entry.insert((parsed, Arc::new(item))),
            Entry::Occupied(entry) if entry.get().0.body == *body => {}
            Entry::Occupied(entry) => {
                let Parsed { bundle, origin, .. } = entry.get().0;
                let why = format!("it is also at {origin} in {}, with other content", bundle.key);
                return Err(refused(Reason::DuplicateTarget, &why));
            }
        }
    }
    Ok(items.into_values().map(|(_, item)| item).collect())
}

/// Where the object that is `written` so belongs, in a bundle of the namespace `home`.
fn locate(
    policy: &Policy,
    scopes: &Scopes,
    home: &str,
    written: &ObjectKey,
) -> Result<ObjectKey, &'static str> {
    let (kind, given) = (written.kind(), written.namespace());
    let is_confined = policy.owner.namespace().is_some();
    // A wrong guess writes nothing: the client refuses a key that does not fit the member's scope.
    let is_namespaced = scopes.is_namespaced(kind).unwrap_or(is_confined || !given.is_empty());
    match is_namespaced {
        false if is_confined => Err("it is cluster-scoped, which needs a ClusterPropagation"),
        false => Ok(written.in_namespace("")),
        true if given.is_empty() => Ok(written.in_namespace(home)),
        true if is_confined && given != home => {
            Err("it is in another namespace, which needs a ClusterPropagation")
        }
        true => Ok(written.clone()),
    }
}
