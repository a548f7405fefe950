//! The host's record of its own progress, and the marks that it leaves in members.
//!
//! The host records each mark before any member sees it. So a member that shows a mark which the
//! record lacks proves that the host was restored from a backup, if the host's signature is on it.

use confed_client::Typed;
use confed_model::Digest;
use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

/// The annotation on the host's Lease that holds the [`ProgressRecord`].
pub(super) const RECORD: &str = "confed.dev/record";

/// How many runs the record keeps. A mark from before the oldest is accepted unchecked.
const RUNS_KEPT: usize = 100;

/// No clock gives a later epoch. A mark beyond it is damage, which must not use up the epochs.
const LAST_EPOCH: u64 = 1 << 40;

/// One point in a host's history, written `epoch.count.run`. It is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{epoch}.{count}.{run:x}")]
pub(crate) struct Mark {
    epoch: u64,
    count: u64,
    run: u64,
}

impl Mark {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (epoch, rest) = text.split_once('.')?;
        let (count, run) = rest.split_once('.')?;
        let run = u64::from_str_radix(run, 16).ok()?;
        Some(Self { epoch: epoch.parse().ok()?, count: count.parse().ok()?, run })
    }
}

/// Every mark that this host has made since it last detected a restore. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProgressRecord {
    /// Rises when a restore is found, which voids every earlier mark.
    epoch: u64,
    /// The number of the newest mark.
    count: u64,
    /// The first count and the random ID of each run of the operator, oldest first. A restored
    /// host reaches the lost counts again, but in another run, so it never makes the lost marks.
    runs: Vec<(u64, u64)>,
    /// Signs the marks. It is the UID that the host's Lease first had, which no member knows.
    #[serde(default)]
    key: Option<String>,
}

/// Where a mark stands in a [`ProgressRecord`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MarkStatus {
    /// It is in the record.
    Recorded,
    /// It is from before a restore that the host knows of.
    Void,
    /// It is missing from the record, which proves a restore.
    Lost,
}

impl ProgressRecord {
    /// The record in the host's Lease. One that is missing or damaged is empty.
    pub(crate) fn of(lease: Option<&Lease>) -> Self {
        let text = lease.and_then(|lease| lease.annotation(RECORD));
        let record: Self =
            text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Self { key: record.key.or_else(|| lease?.metadata.uid.clone()), ..record }
    }

    /// What shows that this host made `mark`. A stored format.
    pub(crate) fn signature(&self, mark: Mark) -> Option<String> {
        // The digest is cut to half its length, so it cannot be extended to sign a longer mark.
        Some(Digest::of_bytes(format!("{} {mark}", self.key.as_ref()?).as_bytes()).to_string())
    }

    /// The newest mark, if there is one yet.
    pub(crate) fn mark(&self) -> Option<Mark> {
        self.runs.last().map(|&(_, run)| Mark { epoch: self.epoch, count: self.count, run })
    }

    pub(crate) fn status_of(&self, mark: Mark) -> MarkStatus {
        if mark.epoch < self.epoch || mark.epoch > self.epoch.max(LAST_EPOCH) {
            return MarkStatus::Void;
        }
        let run = self.runs.iter().rev().find(|(first, _)| *first <= mark.count);
        let reached = mark.epoch == self.epoch && mark.count <= self.count;
        if reached && run.is_none_or(|&(_, run)| run == mark.run) {
            MarkStatus::Recorded
        } else {
            MarkStatus::Lost
        }
    }

    /// The record with one more mark, made by `run`.
    pub(crate) fn advanced(&self, run: u64) -> Self {
        let mut next = Self { count: self.count.saturating_add(1), ..self.clone() };
        if next.runs.last().is_none_or(|&(_, last)| last != run) {
            next.runs.push((next.count, run));
            next.runs.drain(..next.runs.len().saturating_sub(RUNS_KEPT));
        }
        next
    }

    /// The record once `lost_mark` has shown a restore: every mark made so far is void.
    ///
    /// The time, in seconds, lifts the epoch over any that was lost and that no member has shown.
    pub(crate) fn restarted(&self, lost_mark: Mark, run: u64, now: u64) -> Self {
        let epoch = self.epoch.max(lost_mark.epoch).saturating_add(1).max(now);
        Self { epoch, key: self.key.clone(), ..Self::default() }.advanced(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(record: &ProgressRecord, runs: impl IntoIterator<Item = u64>) -> ProgressRecord {
        runs.into_iter().fold(record.clone(), |record, run| record.advanced(run))
    }

    #[test]
    fn remembers_the_marks_of_earlier_runs() {
        let early = after(&ProgressRecord::default(), [1, 1]);
        let late = after(&early, [1, 2, 2, 3]);
        assert_eq!(late.status_of(early.mark().unwrap()), MarkStatus::Recorded);
        assert_eq!(late.status_of(late.mark().unwrap()), MarkStatus::Recorded);
    }

    #[test]
    fn a_restored_host_never_catches_up_with_a_lost_mark() {
        let backup = after(&ProgressRecord::default(), [1, 1]);
        let lost = after(&backup, [1, 1, 1]).mark().unwrap();
        for writes in 0..20 {
            assert_eq!(
                after(&backup, vec![2; writes]).status_of(lost),
                MarkStatus::Lost,
                "{writes}"
            );
        }
        assert_eq!(ProgressRecord::of(None).status_of(lost), MarkStatus::Lost);
    }

    #[test]
    fn a_proven_restore_voids_even_the_marks_that_did_not_show_it() {
        let backup = after(&ProgressRecord::default(), [1]);
        let lost = after(&backup, [1]).mark().unwrap();
        let record = after(&backup.restarted(lost, 2, 0), 3..300);
        assert_eq!(record.status_of(backup.mark().unwrap()), MarkStatus::Void);
        assert_eq!(record.status_of(lost), MarkStatus::Void);
    }

    #[test]
    fn the_same_backup_restored_twice_is_found_twice() {
        let backup = after(&ProgressRecord::default(), [1]);
        let lost = after(&backup, [1]).mark().unwrap();
        let taken_over = backup.restarted(lost, 2, 0).mark().unwrap();
        assert_eq!(backup.status_of(taken_over), MarkStatus::Lost);
        assert_eq!(backup.restarted(lost, 3, 0).status_of(taken_over), MarkStatus::Lost);
    }

    #[test]
    fn stays_small_and_still_accepts_a_member_left_alone_for_long() {
        let first = after(&ProgressRecord::default(), [1]);
        let record = after(&first, 2..1000);
        assert_eq!(record.runs.len(), RUNS_KEPT);
        assert_eq!(record.status_of(first.mark().unwrap()), MarkStatus::Recorded);
    }

    #[test]
    fn an_impossible_epoch_proves_nothing() {
        let mark = Mark { epoch: u64::MAX, count: 1, run: 1 };
        assert_eq!(ProgressRecord::default().status_of(mark), MarkStatus::Void);
    }

    #[test]
    fn a_mark_reads_back() {
        let mark = after(&ProgressRecord::default(), [u64::MAX]).mark().unwrap();
        assert_eq!(mark.to_string(), "0.1.ffffffffffffffff");
        assert_eq!(Mark::parse(&mark.to_string()), Some(mark));
        assert_eq!(Mark::parse("0.1"), None);
    }
}
