//! Finding the caller's own credentials, in the places and the order that kubectl uses.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail};
use confed_client::{current_config, read_kubeconfig};
use itertools::Itertools;
use kube::{Config, config::Kubeconfig};

/// The configuration in `file`, or else in `KUBECONFIG`, `~/.kube/config` or the pod's service
/// account. It is trusted: it may name exec plugins and local files.
pub(crate) fn load(file: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    // As for kubectl, an empty flag is one that was not given.
    let context = context.filter(|name| !name.is_empty());
    let files = file.map_or_else(default_files, |file| vec![file.to_owned()]);
    if files.is_empty() {
        if context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            return Config::incluster().context("cannot use the pod's service account");
        }
        match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => bail!("KUBECONFIG names no file that exists: {}", list.display()),
            None => bail!("found no kubeconfig: pass --kubeconfig, or set KUBECONFIG"),
        }
    }
    let origin = files.iter().map(|file| file.display()).join(", ");
    let mut merged = merged(&files)?;
    check_context(&merged, context, &origin)?;
    merged.current_context = context.map(str::to_owned).or(merged.current_context);
    current_config(&merged).with_context(|| format!("cannot use {origin}"))
}

/// The name and configuration of each usable context in `file`, or else in the default files.
pub(crate) fn contexts(file: Option<&Path>) -> anyhow::Result<Vec<(String, Config)>> {
    let mut merged = merged(&file.map_or_else(default_files, |file| vec![file.to_owned()]))?;
    let names: Vec<_> = merged.contexts.iter().map(|context| context.name.clone()).collect();
    let usable = names.into_iter().filter_map(|name| {
        merged.current_context = Some(name.clone());
        Some((name, current_config(&merged).ok()?))
    });
    Ok(usable.collect())
}

fn merged(files: &[PathBuf]) -> anyhow::Result<Kubeconfig> {
    files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        let merged = merged.merge(read_kubeconfig(file)?);
        merged.with_context(|| format!("cannot merge {} with the files before it", file.display()))
    })
}

/// As with kubectl, a file that is not there is passed over unless a flag named it.
fn default_files() -> Vec<PathBuf> {
    let mut files: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    files.retain(|file| file.exists());
    files
}

fn check_context(config: &Kubeconfig, chosen: Option<&str>, origin: &str) -> anyhow::Result<()> {
    let known: Vec<_> = config.contexts.iter().map(|context| context.name.as_str()).collect();
    let choices = known.join(", ");
    match chosen.or(config.current_context.as_deref()).filter(|name| !name.is_empty()) {
        _ if known.is_empty() => bail!("the kubeconfig {origin} has no contexts"),
        Some(name) if known.contains(&name) => Ok(()),
        Some(name) => bail!("the kubeconfig {origin} has no context {name:?}; it has: {choices}"),
        None => bail!("the kubeconfig {origin} has no current context; choose one of: {choices}"),
    }
}
