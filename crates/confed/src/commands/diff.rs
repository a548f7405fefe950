//! `confed diff`.

use std::path::PathBuf;

use anyhow::bail;
use confed_inspect::{Diff, DiffLine, Error, Tenant, Verb};
use confed_manifest::read_manifests;

use crate::{
    context::Globals,
    exit::Exit,
    inspecting::{InspectFlags, Selection},
    print::{self, Tone, one_line},
};

/// Compare the members with what is wanted
///
/// It reads the host and the members itself and uses the operator's planner, so it works while the
/// operator is down, and shows what a suspension or another host's claim holds back. Writes are
/// tried as dry runs, so a member's defaults are no difference and what its admission changes is one.
///
/// With -f it shows what would follow from applying Propagations, sources or MemberClusters, prunes
/// included, and whether a file that no longer parses would stop a rollout. Each object in the files
/// stands in for the stored one as a whole. With rights in one namespace only, it compares the files
/// with the host, and not with the members.
///
/// It exits with 0 if there is no difference, 1 if there is, and 2 if something could not be compared.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # The whole fleet
  confed diff

  # One Propagation in one member
  confed diff web -n shop --member eu-1

  # What a change would do, before it is applied
  confed diff -f propagation.yaml -f config/
  kustomize build . | confed diff -f -")]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// A file or folder of unapplied objects, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", conflicts_with = "name")]
    files: Vec<PathBuf>,

    /// Also read the folders inside a folder
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,

    /// Print the values of Secrets
    #[arg(long)]
    show_secrets: bool,

    #[command(flatten)]
    inspect: InspectFlags,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let manifests =
            (!self.files.is_empty()).then(|| read_manifests(&self.files, self.recursive));
        let manifests = manifests.transpose()?;
        let context = globals.connect().await?;
        if manifests.is_none() {
            self.selection.check_namespace(&context).await?;
        }
        let inspecting = async {
            let inspector = self.inspect.inspector(&context).await?;
            let mut scope = self.selection.scope(&context).await?;
            if let Some(manifests) = manifests.clone() {
                // Here -n is the namespace of the objects, which a ClusterPropagation may take too.
                let chosen = scope.namespace.take().is_some();
                let unapplied =
                    inspector.check_unapplied(manifests, &context.namespace, chosen).await?;
                unapplied.warnings.iter().for_each(print::warning);
                scope.unapplied = Some(unapplied);
            }
            inspector.read_fleet(scope).await
        };
        let why = match inspecting.await {
            Err(Error::Forbidden(why)) => why,
            fleet => return show(&fleet?.diff(self.show_secrets)),
        };
        let Some(manifests) = manifests.filter(|_| self.selection.members.is_empty()) else {
            bail!(
                "{why}, which diff needs to look into the members; `confed status`, `confed explain`, `confed rollout diff` and `confed diff -f` without --member do not"
            )
        };
        let named = manifests.iter().find_map(|it| it.object["metadata"]["namespace"].as_str());
        let namespace = globals.namespace().or(named).unwrap_or(&context.namespace).to_owned();
        let tenant = Tenant { host: &context.host, namespace: &namespace };
        show(&tenant.preview(manifests, &context.confed_namespace, self.show_secrets).await?)
    }
}

pub(super) fn show(diff: &Diff) -> anyhow::Result<Exit> {
    for (position, change) in diff.changes.iter().enumerate() {
        if position > 0 {
            print::line("");
        }
        let tone = match change.verb {
            Verb::Create => Tone::Good,
            Verb::Update | Verb::Replace | Verb::Adopt | Verb::Differs => Tone::Warning,
            Verb::Delete | Verb::Remove | Verb::Conflict => Tone::Bad,
        };
        let object = format!(" {}", one_line(&change.object));
        print::spans(&[(tone, &change.verb.to_string()), (Tone::Heading, &object)]);
        change.notes.iter().for_each(|note| print::line(format_args!("# {}", one_line(note))));
        for line in change.lines() {
            let (tone, sign, text) = match &line {
                DiffLine::Hunk(path) if path.is_empty() => (Tone::Heading, "@@", path),
                DiffLine::Hunk(path) => (Tone::Heading, "@@ ", path),
                DiffLine::Context(text) => (Tone::Plain, "  ", text),
                DiffLine::Removed(text) => (Tone::Bad, "- ", text),
                DiffLine::Added(text) => (Tone::Good, "+ ", text),
            };
            print::spans(&[(tone, sign), (tone, text)]);
        }
    }
    diff.notes.iter().for_each(|note| print::note(one_line(note)));
    diff.unknown.iter().for_each(|unknown| print::warning(one_line(unknown)));
    if !diff.unknown.is_empty() {
        bail!("not everything could be compared, so there may be more differences");
    }
    Ok(if diff.changes.is_empty() { Exit::Success } else { Exit::Negative })
}
