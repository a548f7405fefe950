//! Waiting for a run of edits to end.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::Sources;

/// Edits that are closer together than this make one revision, and one restart.
const QUIET: Duration = Duration::from_secs(2);
/// A source that never stops changing holds things up for no longer than this.
const LONGEST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Edits {
    seen: Option<Arc<Sources>>,
    /// The first and the last edit of the present run.
    run: Option<(Instant, Instant)>,
}

impl Edits {
    /// How long it is until `sources` count as settled; `None` if they do.
    pub(super) fn settling(&mut self, sources: &Arc<Sources>, now: Instant) -> Option<Duration> {
        if !self.seen.replace(Arc::clone(sources)).is_some_and(|seen| seen.has_content_of(sources))
        {
            self.run = Some((self.run.map_or(now, |(first, _)| first), now));
        }
        let (first, last) = self.run?;
        let end = (last + QUIET).min(first + LONGEST);
        self.run.take_if(|_| end <= now);
        self.run.map(|_| end - now)
    }
}
