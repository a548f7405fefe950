//! From one Federated object to a source and its Propagation.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use confed_api::{API_VERSION, Labels};
use confed_bundle::{Identity, Packer};
use confed_enroll::RBAC;
use confed_manifest::normalize_data;
use confed_model::{Digest, Kind, ObjectKey};
use confed_planner::copy::{from_manifest, never_copied};
use serde_json::{Value, json};

use super::{
    MANAGED, TYPES, core, overrides,
    placement::{FederatedPlacement, is_cluster_name},
    secrets::SecretOverrides,
    template,
    types::{self, TargetType},
};
use crate::{
    Inventory, Options, cluster::valid_name, entries, host::HostObject, inventory::InventoryObject,
    is_blank, items, text,
};

/// The most steps that one override of a Propagation may have.
const LONGEST_PATCH: usize = 128;

/// Purely descriptive labels. Any other with a prefix may trigger a controller on the host.
const DESCRIPTIVE: [&str; 4] = [
    "app.kubernetes.io/name",
    "app.kubernetes.io/component",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/version",
];

/// What takes the place of one Federated object.
pub(crate) struct Conversion {
    pub(crate) subject: String,
    /// The object that the members get, before any override.
    pub(crate) copy: HostObject,
    /// What the host gets: that object, or a bundle of it.
    pub(crate) source: HostObject,
    /// The namespace that the host must have, besides the operator's.
    pub(crate) namespace: Option<String>,
    pub(crate) propagation: HostObject,
    pub(super) placement: FederatedPlacement,
}

impl Conversion {
    /// Why the operator would not copy it, if so.
    pub(crate) fn refusal(&self, options: &Options) -> Option<String> {
        let kind = self.copy.key.kind();
        (!options.allows(kind)).then(|| {
            format!("{kind} is not an allowed kind; add it to the chart's allowedKinds, or the operator's --allow-kind")
        })
    }
}

pub(super) struct Converter<'a> {
    pub(super) inventory: &'a Inventory,
    pub(super) entry: &'a InventoryObject,
    pub(super) types: &'a HashMap<Kind, &'a Value>,
    /// The labels of each known cluster.
    pub(super) labels: &'a BTreeMap<String, Labels>,
    /// What ends the name of each source.
    pub(super) suffix: &'a str,
}

impl Converter<'_> {
    /// `None` for a FederatedNamespace that only places, which the Propagations in it then do.
    pub(super) fn convert(&self, notes: &mut Vec<String>) -> Result<Option<Conversion>, String> {
        let (options, entry) = (&self.inventory.options, self.entry);
        if entry.is_terminating() {
            return Err("it is being deleted".into());
        }
        let target = types::target(entry, self.types.get(entry.key.kind()).copied())?;
        let (kind, is_namespace) = (&target.kind, target.kind == Kind::namespace());
        if is_namespace && entry.key.name() != entry.key.namespace() {
            return Err(
                "KubeFed passes over it, because its name is not that of its namespace".into()
            );
        }
        let mut placement = self.placement(&target, notes)?;
        if let FederatedPlacement::Named(names) = &mut placement {
            names.retain(|name| is_cluster_name(name, notes));
        }
        let placement = self.exclude_unmanaged(placement, notes)?;
        let object = template::object(entry, &target, notes)?;
        if let Some(why) = never_copied(kind, entry.key.name(), &object) {
            return Err(format!("confed never copies it: {why}"));
        }

        let mut source = object.clone();
        normalize_data(kind, &mut source).map_err(|why| format!("in its template, {why}"))?;
        let (mut rules, mut secret_overrides) = (Vec::new(), SecretOverrides::default());
        let add = |mut patched: overrides::MemberPatch| {
            let member = patched.member.clone();
            normalize_data(kind, &mut patched.result)
                .map_err(|why| format!("in the override for {member}, {why}"))?;
            let patch = if kind.is_secret() {
                secret_overrides.hide(&source["data"], patched)?
            } else {
                patched.patch
            };
            add_rules(&mut rules, Some(&member), patch);
            Ok(())
        };
        let overrides = &entry.object["spec"]["overrides"];
        overrides::for_each_patch(kind, &object, overrides, &placement, notes, add)?;
        add_rules(&mut rules, None, secret_overrides.store_in(&mut source));
        if is_namespace && rules.is_empty() && is_blank(&source["metadata"]["labels"]) {
            return Ok(None);
        }
        if placement == FederatedPlacement::Named(Default::default()) {
            notes.push("it is placed on no cluster".into());
        }

        if let Some(metadata) = source["metadata"].as_object_mut() {
            metadata.retain(|_, value| !is_blank(value));
        }
        let copy = HostObject::new(source);
        let (name, home) = self.propagation_name(&copy.key);
        let (source, rule) = match acts_on_host(&copy) {
            true => self.as_bundle(&copy, &name, home)?,
            false => self.as_plain_source(&copy, home),
        };
        let namespace = Some(source.key.namespace()).filter(|it| *it != options.confed_namespace);
        let namespace = namespace.map(Into::into);
        let mut spec = json!({
            "sources": [rule],
            "placement": placement.to_value(),
            "onConflict": self.on_conflict(kind),
            // KubeFed deletes the copy in a cluster that leaves the placement.
            "prune": true,
        });
        if !rules.is_empty() {
            spec["overrides"] = rules.into();
        }
        let (kind, metadata) = match home {
            Some(home) => ("Propagation", json!({"name": name, "namespace": home})),
            None => ("ClusterPropagation", json!({"name": name})),
        };
        let propagation = HostObject::new(
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}),
        );
        let subject = entry.to_string();
        Ok(Some(Conversion { subject, copy, source, namespace, propagation, placement }))
    }

    fn placement(
        &self,
        target: &TargetType,
        notes: &mut Vec<String>,
    ) -> Result<FederatedPlacement, String> {
        let own = FederatedPlacement::read(&self.entry.object["spec"])?;
        if !target.namespaced {
            return Ok(own);
        }
        let name = self.entry.key.namespace();
        let key = ObjectKey::new(Kind::new(TYPES, "FederatedNamespace"), name, name);
        let Some(namespace) = self.inventory.get(&key) else {
            let config =
                self.inventory.get(&ObjectKey::new(core("KubeFedConfig"), name, "kubefed"));
            if config.is_some_and(|config| config.object["spec"]["scope"] == "Namespaced") {
                return Ok(own);
            }
            let remedy =
                if self.inventory.cluster.is_none() { "; add that to the input" } else { "" };
            return Err(format!(
                "KubeFed copies it nowhere without the FederatedNamespace {name}{remedy}"
            ));
        };
        if namespace.is_terminating() {
            return Err(format!("{namespace} is being deleted"));
        }
        let outer = FederatedPlacement::read(&namespace.object["spec"])
            .map_err(|why| format!("in {namespace}, {why}"))?;
        own.and(outer, self.labels, notes)
    }

    /// KubeFed leaves alone an object that a cluster has labelled as not managed. confed would not.
    fn exclude_unmanaged(
        &self,
        placement: FederatedPlacement,
        notes: &mut Vec<String>,
    ) -> Result<FederatedPlacement, String> {
        let unmanaged: BTreeSet<_> = items(&self.entry.object["status"]["clusters"])
            .filter(|cluster| cluster["status"] == "ManagedLabelFalse")
            .map(|cluster| text(&cluster["name"]).to_owned())
            .collect();
        let effect = "so that cluster is left out of the placement";
        for name in &unmanaged {
            notes.push(format!("the object in {name} has {MANAGED}=false, {effect}"));
        }
        placement.without(&unmanaged, self.labels, notes)
    }

    /// `Adopt` needs identical content, which a workload's copy never has: its member adds defaults
    /// and a replica count. Workloads are overwritten, as by KubeFed, unless it has adoption disabled.
    fn on_conflict(&self, kind: &Kind) -> &'static str {
        let is_comparable = kind.is_config() || *kind == Kind::namespace();
        let mut configs = self.inventory.scoped(core("KubeFedConfig"));
        let adoption_disabled = configs
            .any(|config| config.object["spec"]["syncController"]["adoptResources"] == "Disabled");
        let adopts = !self.inventory.options.overwrite && (is_comparable || adoption_disabled);
        if adopts { "Adopt" } else { "Overwrite" }
    }

    /// The name of the Propagation for the copies at `key`, and its namespace unless it is a ClusterPropagation.
    fn propagation_name<'k>(&self, key: &'k ObjectKey) -> (String, Option<&'k str>) {
        let federated = self.entry.key.kind().name();
        let prefix = federated.strip_prefix("Federated").unwrap_or(federated).to_lowercase();
        let (name, namespace) = (format!("{prefix}-{}", self.entry.key.name()), key.namespace());
        let is_system =
            namespace.starts_with("kube-") || namespace == self.inventory.options.confed_namespace;
        if namespace.is_empty() {
            (distinct_name(&name), None)
        } else if is_system || key.kind().group() == RBAC {
            (distinct_name(&format!("{namespace}.{name}")), None)
        } else {
            (distinct_name(&name), Some(namespace))
        }
    }

    /// The ConfigMap or Secret itself, and its entry in the `sources` of a Propagation in `home`.
    fn as_plain_source(&self, copy: &HostObject, home: Option<&str>) -> (HostObject, Value) {
        let (key, mut source) = (&copy.key, copy.object.clone());
        let name = format!("{}{}", key.name(), self.suffix);
        let mut rule = json!({"kind": key.kind(), "name": name});
        if name != key.name() {
            rule["as"] = key.name().into();
        }
        if home.is_none() {
            rule["namespace"] = key.namespace().into();
        }
        source["metadata"]["name"] = name.into();
        (HostObject::new(source), rule)
    }

    /// A bundle of `copy`, and its entry. That of a ClusterPropagation is in the operator's
    /// namespace, so that it can be edited without a new digest.
    fn as_bundle(
        &self,
        copy: &HostObject,
        propagation: &str,
        home: Option<&str>,
    ) -> Result<(HostObject, Value), String> {
        Identity::of(&copy.object)?;
        from_manifest(&copy.key, copy.object.clone(), &[])?;
        let name = distinct_name(&format!("{propagation}-bundle{}", self.suffix));
        let namespace = home.unwrap_or(&self.inventory.options.confed_namespace);
        let packer = Packer { name: &name, namespace, is_pinned: false };
        let packed = packer.pack(std::slice::from_ref(&copy.object))?;
        let mut parts = packed.bundles.into_iter().zip(packed.sources);
        let (bundle, mut rule) = parts.next().ok_or("it cannot be packed")?;
        if home.is_none() {
            rule["namespace"] = namespace.into();
        }
        Ok((HostObject::new(bundle), rule))
    }
}

/// Whether the object would do anything on the host. A ConfigMap or Secret may, through a controller
/// that looks for one of its labels.
fn acts_on_host(copy: &HostObject) -> bool {
    let mut labels = entries(&copy.object["metadata"]["labels"]).map(|(key, _)| key.as_str());
    !copy.key.kind().is_config()
        || labels.any(|key| key == "heritage" || key.contains('/') && !DESCRIPTIVE.contains(&key))
}

/// Adds `patch` as overrides for `member`, or for all.
fn add_rules(rules: &mut Vec<Value>, member: Option<&str>, patch: Vec<Value>) {
    rules.extend(patch.chunks(LONGEST_PATCH).map(|steps| match member {
        Some(member) => json!({"placement": {"members": [member]}, "patch": steps}),
        None => json!({"patch": steps}),
    }));
}

/// `name` if it is valid, and else a valid one that no other name leads to.
fn distinct_name(name: &str) -> String {
    let (valid, digest) = (valid_name(name), Digest::of_bytes(name.as_bytes()).to_string());
    if valid == name { valid } else { valid_name(&format!("{valid:.240}-{digest:.8}")) }
}
