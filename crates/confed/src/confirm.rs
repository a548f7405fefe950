//! Showing the copies that would be deleted, and asking whether to.

use std::io::stdin;

use anyhow::bail;
use confed_inspect::PruneList;

use crate::{
    print::{self, Tone},
    table::Table,
};

/// The flags of the commands that delete copies.
#[derive(Debug, clap::Args)]
pub(crate) struct DeleteFlags {
    /// Delete without asking
    #[arg(short, long)]
    yes: bool,

    /// Only list what would be deleted
    #[arg(long)]
    dry_run: bool,

    /// Also delete Namespaces, CustomResourceDefinitions, volumes and snapshots, with all that they hold
    #[arg(long)]
    pub(crate) include_protected: bool,
}

/// Whether to go ahead.
pub(crate) enum Answer {
    Yes,
    No,
    DryRun,
}

impl DeleteFlags {
    /// Prints `list`, and asks whether to delete its copies and do `more`. With nothing to do,
    /// it does not ask.
    pub(crate) fn ask(&self, list: &PruneList, more: &str) -> anyhow::Result<Answer> {
        Table::new(&list.candidates)
            .column("MEMBER", |it| &it.member)
            .column("OBJECT", |it| &it.key)
            .column("OWNER", |it| &it.owner)
            .column("REASON", |it| &it.reason)
            .colored("ACTION", |it| match &it.kept {
                Some(why) => (Tone::Warning, format!("keep: {why}")),
                None => (Tone::Bad, "delete".into()),
            })
            .print();
        list.warnings.iter().chain(&list.unknown).for_each(print::warning);
        let deletable = list.deletable().count();
        if self.dry_run {
            print::note(format_args!("dry run: {} would be deleted", count_copies(deletable)));
            return Ok(Answer::DryRun);
        }
        if self.yes || (deletable == 0 && more.is_empty()) {
            return Ok(Answer::Yes);
        }
        print::prompt(&format!("Delete {}{more}? [y/N]", count_copies(deletable)));
        let mut answer = String::new();
        if stdin().read_line(&mut answer).unwrap_or_default() == 0 {
            print::note("");
            bail!("nothing is deleted without an answer; give --yes, or --dry-run");
        }
        if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return Ok(Answer::Yes);
        }
        print::note("nothing was deleted");
        Ok(Answer::No)
    }
}

/// As in `1 copy` and `2 copies`.
pub(crate) fn count_copies(count: usize) -> String {
    format!("{count} {}", if count == 1 { "copy" } else { "copies" })
}
