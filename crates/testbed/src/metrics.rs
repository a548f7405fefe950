//! The Prometheus text format, as far as tests need it.

/// One scrape.
#[derive(Clone, Debug)]
pub struct Metrics(String);

impl Metrics {
    /// From the text format.
    pub fn parse(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text as it was served.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// The sum of the series of that name that have these labels; `None` if there is none.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(label, value): &(&str, &str)| {
                ['{', ','].iter().any(|lead| series.contains(&format!("{lead}{label}=\"{value}\"")))
            };
            let wanted = (series.is_empty() || series.starts_with('{')) && labels.iter().all(has);
            value.parse::<f64>().ok().filter(|_| wanted)
        };
        self.0.lines().filter_map(value).reduce(|sum, value| sum + value)
    }

    /// Like [`get`](Self::get), but 0 if there is no such series.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.get(name, labels).unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_match_by_whole_name_and_whole_label() {
        let metrics = Metrics::parse(
            "# HELP ops 1\nops{member=\"a\",kind=\"x y\"} 2\nops{member=\"b\"} 3\n\
             ops{old_member=\"a\"} 10\nops_total 100\nup 1\n",
        );
        assert_eq!(metrics.get("ops", &[]), Some(15.0));
        assert_eq!(metrics.get("ops", &[("member", "a")]), Some(2.0));
        assert_eq!(metrics.get("ops", &[("member", "c")]), None);
        assert_eq!(metrics.get("up", &[]), Some(1.0));
    }
}
