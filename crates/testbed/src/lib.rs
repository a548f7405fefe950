//! Real API servers and fault proxies for confed's tests, demo and benchmark. Never shipped.
//!
//! | To test | Use |
//! |---|---|
//! | A library against a server | [`ApiServer::shared`], in a namespace of your own |
//! | A library against a host with the CRDs | [`Host::take`] |
//! | The operator | [`FleetOptions::shared`], in a namespace of your own |
//! | The operator, disruptively | [`FleetOptions::private`] |
//! | A bad network or server | [`Proxy`], or [`FleetOptions::proxied`] |
//! | Admission that alters or refuses | [`Webhook`] |
//! | Pods, claims and garbage collection | [`ApiServer::start_controllers`] |
//!
//! ```no_run
//! use confed_testbed::{Fleet, config_map};
//! use serde_json::json;
//!
//! # async fn example(binary: &str) {
//! let fleet = Fleet::options(binary).shared("example").await;
//! let ns = fleet.namespace("edit").await;
//! fleet.host.apply(config_map(&ns, "app", json!({"colour": "red"}))).await;
//! let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
//! fleet.propagate(&ns, "app", json!({"sources": sources, "placement": {"selector": {}}})).await;
//!
//! let member = &fleet.members[0];
//! let mark = member.mark();
//! fleet.host.apply(config_map(&ns, "app", json!({"colour": "blue"}))).await;
//! fleet.wait_data(&ns, "app", json!({"colour": "blue"})).await;
//! let writes = member.writes_since(mark).await.in_namespace(&ns);
//! assert_eq!(writes.summary(), ["update configmaps app"]);
//! # }
//! ```
//!
//! Everything works from any test's runtime, listens on loopback only, and ends with this process.

mod api;
mod background;
mod cli;
mod fleet;
mod janitor;
mod kubeconfig;
mod listener;
mod manifest;
mod metrics;
mod operator;
mod pki;
mod port;
mod process;
mod proxy;
mod server;
mod tools;
mod transport;
mod wait;
mod webhook;

pub use api::{Api, ApiError};
pub use cli::Cli;
pub use fleet::{Fleet, FleetOptions, Member};
pub use janitor::{scratch_file, scratch_folder, unique};
pub use kubeconfig::Kubeconfig;
pub use listener::{Body, Handler, Listener, json_reply};
pub use manifest::{
    Manifest, condition, config_map, labelled, propagation, secret, secret_value, yaml,
};
pub use metrics::Metrics;
pub use operator::{Operator, OperatorOptions};
pub use pki::{Authority, Identity};
pub use port::Port;
pub use process::{Output, Process, command};
pub use proxy::{Exchange, Fault, Proxy, ProxyOptions};
pub use rustix::process::Signal;
pub use server::{
    ApiServer, Audited, Baseline, ControllerManager, Host, Mark, Requests, ServerOptions, Snapshot,
    kubernetes_minor, mutating_policy_version,
};
pub use tools::{repository, tool};
pub use wait::{
    Check, PATIENCE, QUIET, eventually, eventually_eq, eventually_within, holds_for, never,
};
pub use webhook::{Admission, Webhook};

/// The operator's namespace.
pub const NAMESPACE: &str = "confed-system";
