//! `confed rollout history`.

use confed_api::{HistoryEntry, RevisionChange, RolloutStatus};
use itertools::Itertools;

use crate::table::Table;

pub(super) fn show(rollout: &RolloutStatus) {
    let roles = [
        (&rollout.assigned_revision, "assigned"),
        (&rollout.last_known_good_revision, "last known good"),
    ];
    Table::new(&rollout.history)
        .column("REVISION", |past| &past.revision)
        .column("ASSIGNED AT", |past| past.time.0)
        .column("OUTCOME", |past| &past.outcome)
        .column("ROLE", |past| {
            roles.iter().filter(|(it, _)| **it == past.revision).map(|(_, role)| role).join(", ")
        })
        .column("BY", |past| authors(past).join(", "))
        .column("CHANGES", changes)
        .print();
}

fn authors(past: &HistoryEntry) -> Vec<&str> {
    let authors = past.changes.iter().flat_map(|it| it.by.split(", "));
    authors.filter(|it| !it.is_empty()).sorted().dedup().collect()
}

fn changes(past: &HistoryEntry) -> String {
    let with_author = authors(past).len() > 1;
    let describe = |RevisionChange { object, change, by, cause }: &RevisionChange| {
        let by = if with_author && !by.is_empty() { format!(" by {by}") } else { String::new() };
        let cause = if cause.is_empty() { String::new() } else { format!(" ({cause})") };
        format!("{object}: {change}{by}{cause}")
    };
    past.changes.iter().map(describe).join("; ")
}
