//! What rollouts keep in Secrets in the operator's namespace. All of it is a stored format.

mod archive;
mod checkpoint;
mod packing;
#[cfg(test)]
mod tests;
mod vault;

pub(crate) use archive::{Archive, Stored};
pub(crate) use vault::Vault;

/// Why something could not be read or written. It never quotes what is stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum StorageError {
    #[error("{0}")]
    Host(#[from] confed_client::Error),
    #[error("{0}")]
    Damaged(&'static str),
    #[error("it is in format {0}, which a newer confed wrote")]
    NewerFormat(u32),
    #[error("it is larger than {} MiB", packing::LARGEST >> 20)]
    TooLarge,
}
