//! What a copy is: how it is built from its source, rendered for a member, and read back.

mod authorship;
mod body;
mod build;
pub(crate) mod field_set;
mod foreign_marks;
mod images;
pub(crate) mod managers;
mod manifest;
mod observe;
mod projection;
mod render;
mod sharing;
mod substitute;
mod unset;

pub use authorship::as_applied;
pub use body::Body;
pub(crate) use body::{LARGEST, bytes, object_field, path_of, set_identity};
pub(crate) use build::{authored_content, build, matches as matches_glob};
pub(crate) use foreign_marks::is_ownership_mark;
pub use manifest::from_manifest;
pub(crate) use observe::{SECTIONS, foreign_metadata, is_copy_of};
pub use observe::{managed_content, observe};
pub(crate) use projection::contains;
pub(crate) use render::{render, require_strings};
pub use substitute::escape_placeholders;
pub(crate) use substitute::{Substitution, is_key};

pub use crate::kinds::{
    platform::never_copied,
    pods::{Dependency, dependencies},
};
