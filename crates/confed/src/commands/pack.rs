//! `confed pack`.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context as _, anyhow, bail};
use confed_api::API_VERSION;
use confed_bundle::{Identity, Packer, Scopes, is_installed};
use confed_enroll::RBAC;
use confed_manifest::{Manifest, read_manifests, to_yaml};
use confed_model::{Kind, ObjectKey, Selector, text::is_dns_subdomain};
use confed_planner::copy::from_manifest;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{context::Globals, exit::Exit, print};

/// Pack manifests into bundles, with the Propagation that installs them
///
/// The objects go to the members and never exist on the host. It prints YAML for kubectl or for Git,
/// and talks to no cluster. Secrets go into a Secret, and what is large is compressed and split into
/// parts. You get a ClusterPropagation if an object is cluster-scoped, of an RBAC kind, or outside
/// the namespace. The namespace from -n holds the bundles on the host, and is that of the objects
/// that name none.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Install or upgrade an add-on in every member
  confed pack ingress -f deploy.yaml -n platform --all-members --prune | kubectl apply -f -

  # Ship a Helm chart to some members
  helm template shop ./chart -n shop --include-crds |
    confed pack shop -f - -n shop --selector region=eu | kubectl apply -f -

  # See what an upgrade would change
  confed pack ingress -f deploy.yaml -n platform --all-members --prune | confed diff -f -")]
#[command(group = clap::ArgGroup::new("placement").required(true))]
pub(crate) struct Args {
    /// The name of the bundle and of the Propagation
    #[arg(value_parser = name)]
    name: String,

    /// A file, a folder, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    files: Vec<PathBuf>,

    /// Also read the folders in a folder
    #[arg(short = 'R', long)]
    recursive: bool,

    /// Place it on every member
    #[arg(long, group = "placement")]
    all_members: bool,

    /// Place it on this member; may be repeated
    #[arg(long = "member", value_name = "NAME", group = "placement", num_args = 1..)]
    #[arg(value_delimiter = ',', value_parser = name)]
    members: Vec<String>,

    /// Place it on the members with these labels, such as region=eu,stage!=canary
    #[arg(short = 'l', long, group = "placement")]
    selector: Option<Selector>,

    /// Delete an object from the members when it leaves the bundle
    #[arg(long)]
    prune: bool,

    /// A custom kind that has no namespace, and whose CRD is not in the input; may be repeated
    #[arg(long, value_name = "KIND.GROUP", value_delimiter = ',')]
    cluster_scoped: Vec<Kind>,
}

impl Args {
    pub(crate) fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let namespace = globals.namespace().context(
            "give -n NAMESPACE: it holds the bundles on the host, and the objects that name no namespace",
        )?;
        let (keys, objects): (Vec<_>, Vec<_>) = self.objects(namespace)?.into_iter().unzip();
        let is_system = namespace.starts_with("kube-") || namespace == globals.confed_namespace;
        let outsider =
            keys.iter().find(|key| key.namespace() != namespace || key.kind().group() == RBAC);
        let outsider = outsider.or(keys.first().filter(|_| is_system));
        let packer = Packer { name: &self.name, namespace, is_pinned: outsider.is_some() };
        let mut packed = packer.pack(&objects).map_err(|why| anyhow!(why))?;
        // With the default left out, an unchanged list would differ from the stored one in a server-side apply.
        packed.sources.iter_mut().for_each(|source| source["apiVersion"] = "v1".into());

        let (kind, metadata) = match outsider {
            Some(_) => ("ClusterPropagation", json!({"name": self.name})),
            None => ("Propagation", json!({"name": self.name, "namespace": namespace})),
        };
        let mut spec = json!({"sources": packed.sources, "placement": self.placement()});
        if self.prune {
            spec["prune"] = true.into();
        }
        let propagation =
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec});
        for object in packed.bundles.iter().chain([&propagation]) {
            print::line("---");
            to_yaml(object).lines().for_each(print::line);
        }

        let (count, parts) = (objects.len(), packed.bundles.len());
        print::note(format_args!("packed {count} object(s) into {parts} part(s) in {namespace}"));
        if let Some(key) = outsider {
            print::note(format_args!("{key} needs a ClusterPropagation, which pins the parts"));
        }
        if packed.needs_server_side {
            print::warning("a part is too large for `kubectl apply` without --server-side");
        }
        let kinds = keys.iter().map(ObjectKey::kind).filter(|it| !it.is_config());
        let kinds = kinds.sorted().dedup().join(",");
        if !kinds.is_empty() {
            print::note(format_args!(
                "the chart's allowedKinds must have these, and `confed grant` then allows them in the members: {kinds}"
            ));
        }
        Ok(Exit::Success)
    }

    fn placement(&self) -> Value {
        match &self.members[..] {
            [] => json!({"selector": self.selector.clone().unwrap_or_default()}),
            members => json!({"members": members}),
        }
    }

    /// The objects to install, checked as the operator will check them, each with its namespace spelt out.
    fn objects(&self, namespace: &str) -> anyhow::Result<Vec<(ObjectKey, Value)>> {
        let manifests = read_manifests(&self.files, self.recursive)?;
        let mut scopes = Scopes::default();
        self.cluster_scoped.iter().for_each(|kind| scopes.declare(kind.clone(), false));
        manifests.iter().for_each(|manifest| scopes.learn(&manifest.object));
        let (mut objects, mut seen) = (Vec::new(), HashMap::new());
        for Manifest { mut object, origin, .. } in manifests {
            if !is_installed(&object) {
                print::note(format_args!("{origin}: left out: a Helm hook that no install runs"));
                continue;
            }
            let written = Identity::of(&object).map_err(|why| anyhow!("{origin}: {why}"))?.key;
            let key = locate(&written, &mut scopes, namespace);
            let body = from_manifest(&key, object.clone(), &[])
                .map_err(|why| anyhow!("{origin}: {key}: {why}"))?;
            match seen.insert(key.clone(), (origin.clone(), body.digest())) {
                Some((first, digest)) if digest != body.digest() => {
                    bail!("{origin}: {key} is also at {first}, with other content")
                }
                Some(_) => continue,
                None => {}
            }
            if let Some(metadata) = object["metadata"].as_object_mut() {
                match key.namespace() {
                    "" => metadata.remove("namespace"),
                    own => metadata.insert("namespace".into(), own.into()),
                };
            }
            objects.push((key, object));
        }
        if objects.is_empty() {
            bail!("the input holds no object to install");
        }
        Ok(objects)
    }
}

/// Where the object that is `written` so belongs. It says so once if it has to guess the scope of a kind.
fn locate(written: &ObjectKey, scopes: &mut Scopes, namespace: &str) -> ObjectKey {
    let (kind, is_bare) = (written.kind(), written.namespace().is_empty());
    let is_namespaced = scopes.is_namespaced(kind).unwrap_or_else(|| {
        let sounds_global = kind.name().strip_prefix("Cluster").is_some_and(|it| !it.is_empty());
        let is_namespaced = !(is_bare && sounds_global);
        if is_bare {
            scopes.declare(kind.clone(), is_namespaced);
            let guess = match is_namespaced {
                true => format!("namespaced; if not, pass --cluster-scoped {kind}"),
                false => "cluster-scoped; if not, give its objects a namespace".into(),
            };
            print::warning(format_args!("{kind} is taken to be {guess}"));
        }
        is_namespaced
    });
    match (is_namespaced, is_bare) {
        (false, _) => written.in_namespace(""),
        (true, true) => written.in_namespace(namespace),
        (true, false) => written.clone(),
    }
}

/// Parses a name, which must leave room for the number of a part.
fn name(text: &str) -> Result<String, &'static str> {
    (text.len() <= 240 && is_dns_subdomain(text)).then(|| text.to_owned()).ok_or(
        "use up to 240 lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    )
}
