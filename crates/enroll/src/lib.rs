//! Joining members, and importing them from other tools.

mod account;
mod error;
mod join;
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
pub use rights::{Access, Right, missing_rights};
pub use roster::{await_ready, member_names};
pub use takeover::{Takeover, takeover};
pub use unjoin::{UnjoinOptions, Unjoined, unjoin};

mod manifest;

pub use manifest::{Manifest, ManifestError, Origin, read_manifests, to_yaml};
