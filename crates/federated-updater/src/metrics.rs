//! The updater's metrics.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use confed_client::metrics::{Family, Row, Scrape, histogram};
use confed_model::Outcome;
use prometheus::Histogram;

pub(crate) const OPERATIONS: Family =
    ("confed_operations_total", "Requests sent to members; a dry run is a read");
const THROTTLED: Family = (
    "confed_throttled_total",
    "Requests held back by confed's rate limit, or refused by the server with a 429",
);
const DURATION: Family = (
    "confed_operation_duration_seconds",
    "How long a member took to answer, time in the queue not counted",
);
const IN_FLIGHT: Family = ("confed_operations_in_flight", "Requests that await a member's answer");

const OUTCOMES: [Outcome; 4] =
    [Outcome::Created, Outcome::Updated, Outcome::Deleted, Outcome::Unchanged];
const RESULTS: [&str; 2] = ["success", "error"];
/// Few, because each is a series for every member.
const BUCKETS: [f64; 9] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

/// One member's series. Its old updater may still be finishing when its new one starts, and they share them.
pub(crate) struct Series {
    operations: [[AtomicU64; RESULTS.len()]; OUTCOMES.len()],
    duration: Histogram,
    pub(crate) in_flight: AtomicUsize,
    pub(crate) throttled_by_limit: AtomicU64,
    pub(crate) throttled_by_server: AtomicU64,
}

/// Counts a request as in flight until it is dropped, so that cancelling one is safe.
pub(crate) struct InFlight<'a>(&'a AtomicUsize);

impl Default for Series {
    fn default() -> Self {
        let (operations, in_flight, throttled_by_limit, throttled_by_server) = Default::default();
        let duration = histogram(DURATION, &BUCKETS);
        Self { operations, duration, in_flight, throttled_by_limit, throttled_by_server }
    }
}

impl Row for Series {
    const LABELS: &[&str] = &["member"];

    fn report(&self, to: &mut Scrape) {
        for (outcome, counts) in OUTCOMES.iter().zip(&self.operations) {
            for (result, count) in RESULTS.iter().zip(counts) {
                let labels = [("operation", outcome.verb()), ("result", result)];
                to.counter(OPERATIONS, &labels, count.load(Relaxed));
            }
        }
        to.counter(THROTTLED, &[("by", "limit")], self.throttled_by_limit.load(Relaxed));
        to.counter(THROTTLED, &[("by", "server")], self.throttled_by_server.load(Relaxed));
        to.gauge(IN_FLIGHT, self.in_flight.load(Relaxed) as f64);
        to.histogram(DURATION, &self.duration);
    }
}

impl Series {
    pub(crate) fn start_request(&self) -> InFlight<'_> {
        self.in_flight.fetch_add(1, Relaxed);
        InFlight(&self.in_flight)
    }

    pub(crate) fn record(&self, outcome: Outcome, failed: bool, duration: Duration) {
        if let Some(row) = OUTCOMES.iter().position(|known| *known == outcome) {
            self.operations[row][usize::from(failed)].fetch_add(1, Relaxed);
        }
        self.duration.observe(duration.as_secs_f64());
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
