//! What the dashboard asks of the command line.

use anyhow::Result;
use confed_inspect::{Diff, PropagationRow, doctor::Check, explain::Explanation};
use confed_model::{ObjectKey, Owner};

/// What can be asked of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter, strum::EnumString)]
pub enum Action {
    /// `confed rollout promote`.
    Promote,
    /// `confed rollout pause`.
    Pause,
    /// `confed rollout resume`.
    Resume,
    /// `confed rollout undo`.
    Undo,
}

/// An action on a rollout, as a page offered it.
#[derive(Clone, Debug, PartialEq)]
pub struct RolloutRequest {
    /// The Propagation.
    pub owner: Owner,
    /// What to do.
    pub action: Action,
    /// The revision that the page showed. Nothing is done unless it is still the assigned one.
    pub revision: String,
}

/// One Propagation in one member.
#[derive(Debug)]
pub struct Lookup {
    /// Its status there, unless the caller may not read the member.
    pub status: Option<PropagationRow>,
    /// Its worst copy there, or else any of its sources. `None` if it takes nothing that can be read.
    pub object: Option<ObjectKey>,
}

/// The commands behind the pages. An error is a message for the reader.
#[expect(async_fn_in_trait, reason = "the server runs on one thread, so nothing has to be Send")]
pub trait Backend {
    /// `confed status NAME`, which reads the members, and so is not capped.
    async fn status(&self, owner: &Owner) -> Result<PropagationRow>;

    /// `confed status NAME --member MEMBER`, and what to explain there.
    async fn look_up(&self, owner: &Owner, member: &str) -> Result<Lookup>;

    /// `confed explain`, in `member` or else in all.
    async fn explain(&self, object: &ObjectKey, member: Option<&str>) -> Result<Explanation>;

    /// What `confed doctor` finds in `member`.
    async fn doctor(&self, member: &str) -> Result<Vec<Check>>;

    /// `confed rollout diff`, with Secrets masked. Without `from`, it starts at the last known good.
    async fn diff(&self, owner: &Owner, from: Option<&str>, to: &str) -> Result<Diff>;

    /// What `request` would do now.
    async fn preview(&self, request: &RolloutRequest) -> Result<String>;

    /// Sends `request`, provided that `effect` is still its preview.
    async fn act(&self, request: &RolloutRequest, effect: &str) -> Result<String>;
}
