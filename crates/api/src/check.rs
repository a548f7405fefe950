//! Metric checks in a rollout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DNS_LABEL, GoDuration, duration::at_least_a_second};

/// A Prometheus query whose result must stay within bounds in each member that has the revision.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.max) || has(self.min)", "message": "give max, min or both"},
    at_least_a_second("interval"),
]))]
pub struct Check {
    /// The check's name.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// An entry of metricProviders in the operator's settings.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub provider: String,
    /// An instant query in PromQL. Its quoted strings may hold ${member.name}, ${member.labels.KEY} and ${member.annotations.KEY}.
    #[schemars(length(min = 1, max = 2048))]
    pub query: String,
    /// The highest value that passes.
    pub max: Option<f64>,
    /// The lowest value that passes.
    pub min: Option<f64>,
    /// How often the query runs for each member. A stage soaks for at least this long.
    #[serde(default = "thirty_seconds")]
    pub interval: GoDuration,
    /// How many breaches in one member are tolerated. The next fails the revision. Five intervals without one reset the count.
    #[serde(default = "two")]
    #[schemars(range(min = 0, max = 100))]
    pub failure_limit: u32,
}

fn thirty_seconds() -> GoDuration {
    GoDuration::from_secs(30)
}

fn two() -> u32 {
    2
}

/// The last result of one check in one member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckStatus {
    /// The check's name.
    pub name: String,
    /// The member.
    pub member: String,
    /// Breached, Inconclusive, FailingBefore, Pending or Passing.
    pub state: CheckState,
    /// The query that ran.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub query: String,
    /// Its number. Of several series, the one that is worst.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// Why it is not passing.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// The states of a check, worst first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum CheckState {
    /// The value is out of bounds, which counts against the revision.
    Breached,
    /// There is no value, so the stage is held.
    Inconclusive,
    /// The value was out of bounds before the revision too.
    FailingBefore,
    /// The query has not been answered yet.
    Pending,
    /// The value is within bounds.
    Passing,
}
