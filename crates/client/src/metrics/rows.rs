//! Metrics that every member has.
//!
//! In a `prometheus` vector each series takes half a kilobyte, and stays until it is removed. Here
//! a member's values are a plain struct, and its series last as long as somebody holds that.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, Registry,
    core::{Collector, Desc, Metric as _},
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
};

use super::registered;

/// The name of a metric, and its help.
pub type Family = (&'static str, &'static str);

/// The values that share some labels.
pub trait Row: Default + Send + Sync + 'static {
    /// The names of those labels.
    const LABELS: &[&str];

    /// Gives the present values to a scrape.
    fn report(&self, to: &mut Scrape);
}

/// The living rows of one type. Clones share them.
pub struct Rows<R>(Arc<Inner<R>>);

struct Inner<R> {
    /// What the registry knows this collector by.
    identity: Desc,
    rows: Mutex<HashMap<Vec<String>, Weak<R>>>,
}

impl<R> Clone for Rows<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R: Row> Rows<R> {
    /// Adds them to `registry`, once. `family` is any one of those that a row reports.
    pub fn register(registry: &Registry, (name, help): Family) -> Self {
        let identity = Desc::new(name.into(), help.into(), Vec::new(), HashMap::new());
        let made = identity.map(|identity| Inner { identity, rows: Mutex::default() });
        registered(registry, made.map(|inner| Self(Arc::new(inner))))
    }

    /// The row with these values for its labels. It is new unless somebody holds it.
    pub fn get(&self, labels: &[&str]) -> Arc<R> {
        let mut rows = self.0.rows.lock();
        if rows.len() == rows.capacity() {
            rows.retain(|_, row| row.strong_count() > 0);
        }
        let known = rows.entry(labels.iter().map(|it| it.to_string()).collect()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let row = Arc::default();
            *known = Arc::downgrade(&row);
            row
        })
    }
}

impl<R: Row> Collector for Rows<R> {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.0.identity]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut scrape = Scrape { families: HashMap::new(), labels: Vec::new() };
        for (values, row) in self.0.rows.lock().iter() {
            scrape.labels = R::LABELS.iter().zip(values).map(|(it, to)| pair(it, to)).collect();
            row.upgrade().inspect(|row| row.report(&mut scrape));
        }
        scrape.families.into_values().collect()
    }
}

/// Takes the series of one [`Row`] after another.
pub struct Scrape {
    families: HashMap<&'static str, MetricFamily>,
    labels: Vec<LabelPair>,
}

impl Scrape {
    /// Adds a counter, with `labels` beside the row's.
    pub fn counter(&mut self, family: Family, labels: &[(&str, &str)], value: u64) {
        let (mut metric, mut counter) = (Metric::default(), proto::Counter::default());
        counter.set_value(value as f64);
        metric.set_counter(counter);
        self.add(family, MetricType::COUNTER, labels, metric);
    }

    /// Adds a gauge.
    pub fn gauge(&mut self, family: Family, value: f64) {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        self.add(family, MetricType::GAUGE, &[], Metric::from_gauge(gauge));
    }

    /// Adds a histogram.
    pub fn histogram(&mut self, family: Family, histogram: &Histogram) {
        self.add(family, MetricType::HISTOGRAM, &[], histogram.metric());
    }

    fn add(
        &mut self,
        (name, help): Family,
        type_: MetricType,
        more: &[(&str, &str)],
        mut metric: Metric,
    ) {
        let more = more.iter().map(|(name, value)| pair(name, value));
        let mut labels: Vec<_> = self.labels.iter().cloned().chain(more).collect();
        labels.sort();
        metric.set_label(labels);
        let family = self.families.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(type_);
            family
        });
        family.mut_metric().push(metric);
    }
}

/// A histogram for a [`Row`].
///
/// # Panics
///
/// If the name is invalid, or `buckets` do not rise.
pub fn histogram((name, help): Family, buckets: &[f64]) -> Histogram {
    let options = HistogramOpts::new(name, help).buckets(buckets.into());
    Histogram::with_opts(options).expect("a metric's name and buckets are constants")
}

fn pair(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use prometheus::TextEncoder;

    use super::*;

    const HITS: Family = ("hits_total", "Hits");

    #[derive(Default)]
    struct Hits(AtomicU64);

    impl Row for Hits {
        const LABELS: &[&str] = &["member"];

        fn report(&self, to: &mut Scrape) {
            to.counter(HITS, &[("by", "me")], self.0.load(Relaxed));
        }
    }

    #[test]
    fn a_row_is_shared_and_goes_with_its_last_holder() {
        let registry = Registry::new();
        let rows = Rows::<Hits>::register(&registry, HITS);
        let text = || TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
        let holders = [rows.get(&["eu"]), rows.get(&["eu"])];
        holders.iter().for_each(|row| _ = row.0.fetch_add(1, Relaxed));
        let [first, second] = holders;
        drop(first);
        let head = "# HELP hits_total Hits\n# TYPE hits_total counter\n";
        assert_eq!(text(), format!("{head}hits_total{{by=\"me\",member=\"eu\"}} 2\n"));
        drop(second);
        assert_eq!(text(), "");

        (0..1000).for_each(|member| drop(rows.get(&[&member.to_string()])));
        assert!(rows.0.rows.lock().len() < 10);
    }
}
