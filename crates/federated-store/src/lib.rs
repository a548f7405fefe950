//! What every member holds, merged into one view.
//!
//! Each member's watch of each kind feeds the [`FederatedStore`] through a [`Feed`]. Replies to
//! requests go in as well, so that a watch that lags causes no second write. The store keeps no
//! bodies, and answers [`Unknown`](confed_model::Observation::Unknown) until a list is complete.

mod shelf;
mod store;

pub use store::{FederatedStore, Feed};
