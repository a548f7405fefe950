//! Both ends of the connection that an agent opens to the operator.
//!
//! ```text
//! TCP, perhaps through a proxy and an ingress
//! └ WebSocket
//!   └ TLS 1.3, in which both ends prove a pinned Ed25519 key
//!     └ a hello and a verdict, then HTTP/2, with the operator as the client
//!       └ one CONNECT stream for each connection that a `Cluster` opens
//!         └ Kubernetes requests in HTTP/2, which the agent forwards to its API server
//! ```
//!
//! The operator binds a [`Listener`], and its leader runs a [`Hub`]. A command dials the same
//! listener with a key from the member's [`Enrolment`], and is spliced onto one CONNECT stream.

mod agent;
mod command;
mod dial;
mod endpoints;
mod enrolment;
mod executor;
mod host_keys;
mod hub;
mod key;
mod protocol;
mod stored;
mod tls;
mod token;
mod url;
mod websocket;

pub use agent::{Agent, AgentError, AgentStatus};
pub use command::command_client;
pub use enrolment::{ENROLMENT, Enrolment, is_enrolment};
pub use host_keys::{HOST_KEYS_SECRET, HostKeys};
pub use hub::{Hub, Listener, Route};
pub use key::PublicKey;
pub use token::Token;
pub use url::TunnelUrl;
