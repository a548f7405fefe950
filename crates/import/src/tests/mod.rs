//! Previews of files, which need no cluster.

mod cloud;
mod damage;
#[path = "../../../manifest/src/fuzz.rs"]
mod fuzz;
mod inventory;
mod kubefed;
mod plugins;

use confed_enroll::Error;
use confed_manifest::Manifest;
use futures::FutureExt;
use serde_json::json;

use super::*;

const KUBEFED: &str = concat!(
    include_str!("../../samples/kubefed-clusters.yaml"),
    "---\n",
    include_str!("../../samples/kubefed-objects.yaml")
);
const INVENTORIES: &str = include_str!("../../samples/inventories.yaml");

struct Preview {
    objects: Vec<Value>,
    messages: Vec<Message>,
}

fn options() -> Options {
    Options {
        confed_namespace: "confed-system".into(),
        access: Access::new("default", &[]),
        scope: ClusterNamespaces::Sole,
        default_namespace: "default".into(),
        prefix: String::new(),
        trust_credentials: false,
        keep_credentials: false,
        cloud_identity: false,
        show_secrets: true,
        providers: Value::Null,
        only_namespace: None,
        source_suffix: None,
        overwrite: false,
    }
}

fn try_preview(tool: Tool, manifests: Vec<Manifest>, options: Options) -> Result<Preview, Error> {
    let inventory = Inventory::from_manifests(tool, manifests, options)?;
    let mut messages = Vec::new();
    let objects =
        inventory.preview(None, |message| messages.push(message)).now_or_never().unwrap()?;
    Ok(Preview { objects, messages })
}

impl Preview {
    fn left_out(&self) -> String {
        self.messages
            .iter()
            .filter(|it| it.severity == Severity::LeftOut)
            .map(|it| it.text.as_str())
            .collect()
    }
}

fn read_text(text: &str) -> Vec<Manifest> {
    confed_manifest::parse_manifests_within("sample", text.as_bytes(), &mut (512 << 20)).unwrap()
}
