//! From objects to the bundles that hold them, and the `sources` that unpack those.

use std::{collections::BTreeSet, io::Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use confed_manifest::{kind_of, to_yaml};
use confed_model::{Digest, Kind};
use flate2::{Compression, write::GzEncoder};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use crate::{
    parts::PART,
    read::{GZIP, digest},
};

const KEY: &str = "manifests.yaml";
/// `kubectl apply` keeps a copy of each object in an annotation, which holds 256 KiB.
const FITS_APPLY: usize = 240 << 10;
/// What a ConfigMap or Secret holds.
const LARGEST_VALUE: usize = 1 << 20;
/// A value is parsed whole, so its text is kept small however well it compresses.
const LONGEST_TEXT: usize = 4 << 20;
/// The most entries of `spec.sources`.
const MOST_PARTS: usize = 256;

/// How to pack.
#[derive(Clone, Copy, Debug)]
pub struct Packer<'a> {
    /// The name of the bundle, and of its first ConfigMap and its first Secret.
    pub name: &'a str,
    /// Its namespace on the host.
    pub namespace: &'a str,
    /// The sources are for a ClusterPropagation, so they name the namespace and pin each digest.
    pub is_pinned: bool,
}

/// The result of packing. It has no `Debug`, since it may hold Secrets.
pub struct Packed {
    /// The ConfigMaps and Secrets to put on the host.
    pub bundles: Vec<Value>,
    /// The entry of `spec.sources` for each.
    pub sources: Vec<Value>,
    /// One object alone is too large for `kubectl apply` without `--server-side`.
    pub needs_server_side: bool,
}

/// The one value of a part, as it is written in the part.
struct Entry {
    section: &'static str,
    key: String,
    value: String,
}

impl Packer<'_> {
    /// Packs `objects`: Secrets into Secrets, and all else into ConfigMaps.
    pub fn pack(&self, objects: &[Value]) -> Result<Packed, String> {
        let (secrets, others): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| kind_of(object).is_secret());
        let mut needs_server_side = false;
        let (mut bundles, mut sources) = (Vec::new(), Vec::new());
        for (holder, objects) in [(Kind::config_map(), others), (Kind::secret(), secrets)] {
            let kinds: BTreeSet<_> = objects.iter().map(|object| kind_of(object)).collect();
            // Whoever reads the ClusterPropagation could otherwise test guesses against the pinned digest.
            let header = if holder.is_secret() && self.is_pinned { salt()? } else { String::new() };
            let documents: Vec<_> = objects.into_iter().map(|it| (it, to_yaml(it))).collect();
            let mut entries = Vec::new();
            split(&holder, &header, &documents, &mut entries)?;
            for (index, Entry { section, key, value }) in entries.into_iter().enumerate() {
                needs_server_side |= value.len() > FITS_APPLY;
                let name = match index {
                    0 => self.name.to_owned(),
                    _ => format!("{}-part-{}", self.name, index + 1),
                };
                let metadata = json!({"name": name, "namespace": self.namespace});
                let bundle = json!({"apiVersion": "v1", "kind": holder, "metadata": metadata, section: {key: value}});
                let mut source = json!({"kind": holder, "name": name, "unpack": {"kinds": kinds}});
                if self.is_pinned {
                    source["namespace"] = self.namespace.into();
                    source["unpack"]["digest"] = digest(&bundle).into();
                }
                bundles.push(bundle);
                sources.push(source);
            }
        }
        if bundles.len() > MOST_PARTS {
            return Err(format!(
                "it would take more than {MOST_PARTS} parts; make several bundles"
            ));
        }
        if bundles.len() > 1 {
            self.number(&mut bundles);
        }
        Ok(Packed { bundles, sources, needs_server_side })
    }

    fn number(&self, parts: &mut [Value]) {
        let version_of = |kind: &str| {
            let digests = parts.iter().filter(|part| part["kind"] == kind).map(digest);
            format!("{:.16}", Digest::of_bytes(digests.collect::<String>().as_bytes()).to_string())
        };
        let (version, secret_version) = (version_of("ConfigMap"), version_of("Secret"));
        let count = parts.len();
        for (index, part) in parts.iter_mut().enumerate() {
            let mut text = format!("{} {}/{count} {version}", self.name, index + 1);
            if part["kind"] == "Secret" {
                text = format!("{text} {secret_version}");
            }
            part["metadata"]["annotations"] = json!({PART: text});
        }
    }
}

fn salt() -> Result<String, String> {
    let mut bytes = [0; 16];
    SystemRandom::new().fill(&mut bytes).map_err(|_| "the system has no random numbers")?;
    Ok(format!("# salt: {}\n", hex::encode(bytes)))
}

/// Adds the values for `documents`, which are objects with their YAML: plain text if that fits, else
/// gzip, else those of each half.
fn split(
    holder: &Kind,
    header: &str,
    documents: &[(&Value, String)],
    entries: &mut Vec<Entry>,
) -> Result<(), String> {
    if documents.is_empty() {
        return Ok(());
    }
    let text = documents.iter().fold(header.to_owned(), |text, (_, yaml)| text + "---\n" + yaml);
    if text.len() < FITS_APPLY {
        let value = if holder.is_secret() { BASE64_STANDARD.encode(&text) } else { text.clone() };
        // kubectl's JSON takes six bytes for each of these.
        let escapes = 5 * value.matches(['<', '>', '&']).count();
        if json!(value).to_string().len() + escapes <= FITS_APPLY {
            entries.push(Entry { section: "data", key: KEY.into(), value });
            return Ok(());
        }
    }
    let is_alone = documents.len() == 1;
    if is_alone || text.len() <= LONGEST_TEXT {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        let packed = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
        let packed = packed.map_err(|error| format!("cannot compress: {error}"))?;
        if is_alone && packed.len() > LARGEST_VALUE {
            let (object, _) = documents[0];
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let kind = kind_of(object);
            return Err(format!(
                "{kind} {name} is larger than 1 MiB even when it is compressed; make it a source of its own"
            ));
        }
        let value = BASE64_STANDARD.encode(packed);
        if is_alone || value.len() <= FITS_APPLY {
            let section = if holder.is_secret() { "data" } else { "binaryData" };
            entries.push(Entry { section, key: format!("{KEY}{GZIP}"), value });
            return Ok(());
        }
    }
    let (first, second) = documents.split_at(documents.len() / 2);
    split(holder, header, first, entries)?;
    split(holder, header, second, entries)
}
