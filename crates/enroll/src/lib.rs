//! Joining members, and importing them from other tools.

mod account;
mod error;
pub mod import;
mod join;
mod manifest;
mod objects;
mod rights;
mod roster;
mod secret;
mod stored;
mod takeover;
mod unjoin;
mod verify;

pub use error::Error;
pub use join::{Credentials, JoinOptions, Joined, join};
pub use manifest::{Manifest, ManifestError, Origin, read_manifests, to_yaml};
pub use rights::{Access, Right, missing_rights};
pub use roster::{await_ready, cluster_id_of, member_names};
pub use takeover::{Takeover, takeover};
pub use unjoin::{UnjoinOptions, Unjoined, unjoin};
