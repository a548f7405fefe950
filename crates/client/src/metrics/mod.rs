//! Adding metrics to a registry.

mod rows;

use prometheus::{Registry, core::Collector};

pub use self::rows::{Family, Row, Rows, Scrape, histogram};

/// Adds the metric that was just `made` to `registry`, and returns it.
///
/// If the registry has one of that name already, this one works but is not exported, and a warning
/// is logged.
///
/// # Panics
///
/// If it could not be made, which only an invalid name or label causes.
pub fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    made: prometheus::Result<C>,
) -> C {
    let metric = made.expect("a metric's name and labels are constants");
    if let Err(error) = registry.register(Box::new(metric.clone())) {
        tracing::warn!(%error, "a metric is not exported");
    }
    metric
}
