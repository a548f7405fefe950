//! Talking to one Kubernetes cluster.
//!
//! A [`Cluster`] sends each request within a deadline, and never repeats one that the server may have
//! acted on. An [`Error`] is safe to show. [`Cluster::watch`] keeps a watch alive while it is held.

mod api;
mod backoff;
mod cluster;
mod confine;
mod discovery;
mod error;
mod event;
mod execute;
mod gate;
mod items;
mod json;
mod kubeconfig;
mod list;
pub mod metrics;
mod query;
mod raw;
mod reflector;
mod refusal;
mod resource;
mod transport;
mod watch;

pub use api::{Api, Deletion, Typed, lease_holder};
pub use backoff::Backoff;
pub use cluster::Cluster;
pub use error::{Cause, Error};
pub use event::Event;
pub use gate::Gate;
pub use json::is_blank;
pub use kubeconfig::{
    LocalAccess, current_config, local_access, member_config, parse_kubeconfig, read_kubeconfig,
};
pub use metrics::registered;
pub use query::Query;
pub use raw::RawReply;
pub use reflector::Reflector;
pub use resource::Resource;
pub use transport::{Connector, Credential, CredentialProvider, Io, dial_http1};
pub use watch::{Watch, WatchEvent, WatchMetrics};
