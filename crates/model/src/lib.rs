//! The names, keys, marks and other value types that every crate of confed shares. Nothing here does I/O.

pub mod budget;
mod digest;
mod health;
pub mod json;
mod key;
pub mod marks;
mod observed;
mod operation;
mod owner;
mod provider;
mod reason;
mod selector;
mod selector_index;
pub mod text;
mod tuning;
mod version;

pub use digest::Digest;
pub use health::{Health, HealthState, ObservedHealth};
pub use key::{Kind, MemberName, ObjectKey};
pub use observed::{Observation, Observed, Verification};
pub use operation::{Action, Operation, Outcome};
pub use owner::Owner;
pub use provider::{MetricProvider, MetricProviders, ProviderService};
pub use reason::Reason;
pub use selector::{Labels, Requirement, Selector, SelectorOperator};
pub use selector_index::SelectorIndex;
pub use tuning::{Limits, Tuning};
pub use version::ResourceVersion;

/// A top-level field, set to `true`, on an object that is valid JSON but beyond the parser, as when
/// it nests more than 128 levels deep. Only its `apiVersion`, `kind`, `metadata` and `status` are there.
///
/// Lists, watches and the answers to writes deliver such objects, so that one cannot hide the rest.
pub const UNREADABLE: &str = "confed.dev/unreadable";

/// A top-level field in the answer to a [strict](Operation::strict) write: the server's warnings, as one line.
pub const WARNINGS: &str = "confed.dev/warnings";
