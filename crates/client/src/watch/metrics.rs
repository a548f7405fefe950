//! Metrics that show whether watches are alive.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use confed_model::{Kind, MemberName};
use parking_lot::Mutex;
use prometheus::{Gauge, GaugeVec, IntCounterVec, Opts, Registry};

use crate::registered;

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
    families: Arc<Families>,
    member: MemberName,
}

struct Families {
    last_seen: GaugeVec,
    restarts: IntCounterVec,
    watches: Mutex<HashMap<(MemberName, Kind), usize>>,
}

impl Default for WatchMetrics {
    fn default() -> Self {
        Self::register(&Registry::new())
    }
}

impl WatchMetrics {
    /// Adds the metrics to `registry`, once. What it returns reports as the member `(host)`.
    pub fn register(registry: &Registry) -> Self {
        let last_seen = Opts::new(
            "confed_watch_last_seen_timestamp_seconds",
            "When a watch started or last showed life, in Unix time",
        );
        let restarts = Opts::new(
            "confed_watch_restarts_total",
            "Watches started again, routine renewals not counted",
        );
        let families = Families {
            last_seen: registered(registry, GaugeVec::new(last_seen, &["member", "kind"])),
            restarts: registered(
                registry,
                IntCounterVec::new(restarts, &["member", "kind", "reason"]),
            ),
            watches: Mutex::default(),
        };
        Self { families: Arc::new(families), member: "(host)".into() }
    }

    /// The same metrics, reporting as `member`.
    pub fn for_member(&self, member: &MemberName) -> Self {
        Self { families: self.families.clone(), member: member.clone() }
    }

    pub(super) fn series(self, kind: Kind) -> Series {
        let mut watches = self.families.watches.lock();
        *watches.entry((self.member.clone(), kind.clone())).or_default() += 1;
        let (member, name) = (self.member.as_str(), kind.as_str());
        let last_seen = self.families.last_seen.with_label_values(&[member, name]);
        for reason in REASONS {
            self.families.restarts.with_label_values(&[member, name, reason]);
        }
        drop(watches);
        let series = Series { metrics: self, kind, last_seen };
        series.seen();
        series
    }
}

/// One watch's hold on its series.
pub(super) struct Series {
    metrics: WatchMetrics,
    kind: Kind,
    last_seen: Gauge,
}

impl Series {
    pub(super) fn seen(&self) {
        self.last_seen
            .set(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64());
    }

    pub(super) fn restarted(&self, why: Restart) {
        let (member, kind, reason) =
            (self.metrics.member.as_str(), self.kind.as_str(), REASONS[why as usize]);
        tracing::debug!(member, kind, reason, "restarting a watch");
        self.metrics.families.restarts.with_label_values(&[member, kind, reason]).inc();
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let WatchMetrics { families, member } = &self.metrics;
        let key = (member.clone(), self.kind.clone());
        let mut watches = families.watches.lock();
        if let Some(count) = watches.get_mut(&key).filter(|count| **count > 1) {
            *count -= 1;
            return;
        }
        watches.remove(&key);
        let (member, kind) = (member.as_str(), self.kind.as_str());
        // Removal fails only for a series that is already gone.
        let _ = families.last_seen.remove_label_values(&[member, kind]);
        for reason in REASONS {
            let _ = families.restarts.remove_label_values(&[member, kind, reason]);
        }
    }
}
