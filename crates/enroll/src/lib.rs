//! Joining, inviting, unjoining and taking over members.

mod account;
mod error;
mod grant;
mod host_keys;
mod invite;
mod join;
mod kubeconfig;
mod members;
mod rights;
mod route;
mod secret;
mod takeover;
mod unjoin;
mod verify;

pub use error::{During, Error};
pub use grant::Shortfall;
pub use host_keys::{retire_host_keys, rotate_host_key};
pub use invite::{InviteOptions, Invited, invite};
pub use join::{Credentials, JoinOptions, Joined, allowed_namespaces, join};
pub use kubeconfig::document as kubeconfig_document;
pub use members::{KEPT, await_ready, member_names, read_secret, stored_members};
pub use rights::{Access, RBAC, Right, missing_rights};
pub use secret::Rejoin;
pub use takeover::{Takeover, takeover};
pub use unjoin::{UnjoinOptions, Unjoined, unjoin};
pub use verify::{MEMBER_TIMEOUT, identify};
