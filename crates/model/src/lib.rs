//! The words that every part of confed shares. Nothing here does I/O.

mod digest;
mod key;
pub mod marks;
mod observed;
mod operation;
mod owner;
mod tuning;
mod version;

pub use digest::Digest;
pub use key::{Kind, MemberName, ObjectKey};
pub use observed::{Observation, Observed, Trust};
pub use operation::{Action, Operation, Outcome};
pub use owner::Owner;
pub use tuning::{Limits, Tuning};
pub use version::ResourceVersion;
