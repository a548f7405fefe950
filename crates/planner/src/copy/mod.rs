//! What a copy is: how it is built from its source, rendered for a member, and read back.

mod body;
mod build;
mod dependencies;
mod foreign_marks;
mod observe;
mod projection;
mod render;
mod server_fields;
mod substitute;

pub use body::Body;
pub(crate) use body::{LARGEST, api_version, object_field, path_of};
pub use build::never_copied;
pub(crate) use build::{belongs_to_its_cluster, build};
pub use dependencies::{Dependency, dependencies};
pub(crate) use foreign_marks::is_foreign_mark;
pub(crate) use observe::{is_copy_of, listed_keys};
pub use observe::{managed_content, observe};
pub(crate) use projection::{applied_fields, contains};
pub(crate) use render::render;
pub(crate) use server_fields::strip_server_fields;
