//! Metrics that show whether watches are alive.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::UNIX_EPOCH,
};

use confed_model::{Kind, MemberName};
use prometheus::Registry;

use crate::metrics::{Family, Row, Rows, Scrape};

const LAST_SEEN: Family = (
    "confed_watch_last_seen_timestamp_seconds",
    "When a watch started or last showed life, in Unix time",
);
const RESTARTS: Family =
    ("confed_watch_restarts_total", "Watches started again, routine renewals not counted");

/// Why a watch had to start again, other than its routine renewal.
#[derive(Clone, Copy)]
pub(super) enum Restart {
    /// Nothing came, not even its end.
    Silent,
    /// It was refused, or its connection broke or stopped answering pings.
    Failed,
    /// Its version is too old.
    Expired,
    /// The server's version went backwards.
    Rewound,
}

const REASONS: [&str; 4] = ["silent", "failed", "expired", "rewound"];

/// Where watches report. A member's series for a kind last as long as a watch on it does.
///
/// The default reports to no registry.
#[derive(Clone)]
pub struct WatchMetrics {
    rows: Rows<Values>,
    member: MemberName,
}

impl Default for WatchMetrics {
    fn default() -> Self {
        Self::register(&Registry::new())
    }
}

impl WatchMetrics {
    /// Adds the metrics to `registry`, once. What it returns reports as the member `(host)`.
    pub fn register(registry: &Registry) -> Self {
        Self { rows: Rows::register(registry, RESTARTS), member: "(host)".into() }
    }

    /// The same metrics, reporting as `member`.
    pub fn for_member(&self, member: &MemberName) -> Self {
        Self { rows: self.rows.clone(), member: member.clone() }
    }

    pub(super) fn series(&self, kind: Kind) -> Series {
        let values = self.rows.get(&[self.member.as_str(), kind.as_str()]);
        let series = Series { member: self.member.clone(), kind, values };
        series.seen();
        series
    }
}

#[derive(Default)]
struct Values {
    last_seen_micros: AtomicU64,
    restarts: [AtomicU64; REASONS.len()],
}

impl Row for Values {
    const LABELS: &[&str] = &["member", "kind"];

    fn report(&self, to: &mut Scrape) {
        to.gauge(LAST_SEEN, self.last_seen_micros.load(Relaxed) as f64 / 1e6);
        for (reason, count) in REASONS.iter().zip(&self.restarts) {
            to.counter(RESTARTS, &[("reason", reason)], count.load(Relaxed));
        }
    }
}

/// One watch's hold on its series.
pub(super) struct Series {
    member: MemberName,
    kind: Kind,
    values: Arc<Values>,
}

impl Series {
    pub(super) fn seen(&self) {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        self.values.last_seen_micros.store(now.as_micros() as u64, Relaxed);
    }

    pub(super) fn restarted(&self, why: Restart) {
        let (member, kind) = (self.member.as_str(), self.kind.as_str());
        tracing::debug!(member, kind, reason = REASONS[why as usize], "restarting a watch");
        self.values.restarts[why as usize].fetch_add(1, Relaxed);
    }
}
