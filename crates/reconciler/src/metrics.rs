//! The reconciler's metrics. Each member and Propagation takes its series with it.

use std::{sync::Arc, time::Duration};

use confed_api::{CopyCounts, HealthCounts, PropagationStatus, conditions};
use confed_client::{
    metrics::{Family, Row, Rows, Scrape, histogram},
    registered,
};
use confed_model::{MemberName, Owner};
use parking_lot::Mutex;
use prometheus::{Histogram, IntGaugeVec, Opts, Registry};

const DELAY: Family = (
    "confed_propagation_delay_seconds",
    "Time from seeing a change on the host to its write in the member",
);
const DEPTH: Family = ("confed_queue_depth", "Keys that wait in the member's queue");
const AGE: Family =
    ("confed_queue_oldest_age_seconds", "How long the oldest key in the member's queue has waited");

const STATES: [&str; 6] = ["synced", "pending", "failed", "conflict", "drifted", "unwanted"];
const HEALTHS: [&str; 4] = ["healthy", "progressing", "unhealthy", "unknown"];
const DELAY_BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

#[derive(Clone)]
pub(crate) struct Metrics {
    members: Rows<MemberMetrics>,
    copies: IntGaugeVec,
    ready: IntGaugeVec,
    held: IntGaugeVec,
    health: IntGaugeVec,
    healthy: IntGaugeVec,
}

/// One member's series.
pub(crate) struct MemberMetrics {
    delay: Histogram,
    /// The queue's depth, and the age of its oldest key.
    queue: Mutex<(usize, Duration)>,
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> Self {
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            registered(registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let help = "A Propagation's copies in all members, by state";
        let copies = gauge("confed_copies", help, &["propagation", "state"]);
        let help = "Whether the Propagation is Ready";
        let ready = gauge("confed_propagation_ready", help, &["propagation"]);
        let held = gauge("confed_held_copies", "Copies under a hold", &["propagation"]);
        let help =
            "A Propagation's copies in all members, other than ConfigMaps and Secrets, by health";
        let health = gauge("confed_copy_health", help, &["propagation", "health"]);
        let help = "Whether the Propagation is Healthy, if its copies have a health";
        let healthy = gauge("confed_propagation_healthy", help, &["propagation"]);
        Self { members: Rows::register(registry, DELAY), copies, ready, held, health, healthy }
    }

    pub(crate) fn of_member(&self, member: &MemberName) -> Arc<MemberMetrics> {
        self.members.get(&[member.as_str()])
    }

    pub(crate) fn set_status(&self, owner: &Owner, status: &PropagationStatus) {
        let (name, counts) = (owner.to_string(), status.copy_counts.unwrap_or_default());
        let CopyCounts { desired, synced, failed, conflicts, drifted, unwanted, .. } = counts;
        let pending = desired.saturating_sub(synced + failed + conflicts + drifted);
        let values = [synced, pending, failed, conflicts, drifted, unwanted];
        for (state, value) in STATES.into_iter().zip(values) {
            self.copies.with_label_values(&[name.as_str(), state]).set(value.into());
        }
        let ready = conditions::find(&status.conditions, conditions::READY)
            .is_some_and(|ready| ready.is_true());
        self.ready.with_label_values(&[&name]).set(ready.into());
        self.held.with_label_values(&[&name]).set(status.holds.len() as i64);

        let Some(healthy) = conditions::find(&status.conditions, conditions::HEALTHY) else {
            return self.remove_health(&name);
        };
        self.healthy.with_label_values(&[&name]).set(healthy.is_true().into());
        let HealthCounts { healthy, progressing, unhealthy, unknown } =
            status.health_counts.unwrap_or_default();
        for (health, count) in HEALTHS.into_iter().zip([healthy, progressing, unhealthy, unknown]) {
            self.health.with_label_values(&[name.as_str(), health]).set(count.into());
        }
    }

    fn remove_health(&self, name: &str) {
        if self.healthy.remove_label_values(&[name]).is_ok() {
            HEALTHS.into_iter().for_each(|it| _ = self.health.remove_label_values(&[name, it]));
        }
    }

    pub(crate) fn remove_owner(&self, owner: &Owner) {
        let name = owner.to_string();
        STATES
            .into_iter()
            .for_each(|state| _ = self.copies.remove_label_values(&[name.as_str(), state]));
        _ = self.ready.remove_label_values(&[&name]);
        _ = self.held.remove_label_values(&[&name]);
        self.remove_health(&name);
    }
}

impl MemberMetrics {
    pub(crate) fn observe_delay(&self, delay: Duration) {
        self.delay.observe(delay.as_secs_f64());
    }

    pub(crate) fn set_queue(&self, depth: usize, age: Duration) {
        *self.queue.lock() = (depth, age);
    }
}

impl Default for MemberMetrics {
    fn default() -> Self {
        Self { delay: histogram(DELAY, &DELAY_BUCKETS), queue: Mutex::default() }
    }
}

impl Row for MemberMetrics {
    const LABELS: &[&str] = &["member"];

    fn report(&self, to: &mut Scrape) {
        let (depth, age) = *self.queue.lock();
        to.gauge(DEPTH, depth as f64);
        to.gauge(AGE, age.as_secs_f64());
        to.histogram(DELAY, &self.delay);
    }
}
