//! One watch request, from its start to its end.

use std::time::Duration;

use bytes::Bytes;
use confed_model::ResourceVersion;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::{
    Cause, Cluster, Error, Query, Resource,
    json::{append, parse_event},
    refusal::{About, classify},
    transport::Reply,
};

const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// The server is asked to end the watch after this many seconds, which shows that it was alive.
const LIFETIME: std::ops::RangeInclusive<u64> = 20..=30;
/// How overdue that end may be before the watch counts as dead.
const GRACE: Duration = Duration::from_secs(8);
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) enum SessionEvent {
    Applied(Value),
    Deleted(Value),
    Bookmark(ResourceVersion),
    /// The server ended the watch, when it was asked to or at another time.
    Ended {
        on_time: bool,
    },
}

pub(super) struct Session {
    resource: Resource,
    reply: Reply,
    unread: Bytes,
    /// An event that was read to see whether the watch works.
    peeked: Option<SessionEvent>,
    /// It has delivered an event or a bookmark.
    has_events: bool,
    asked: Instant,
    due: Instant,
}

impl Session {
    pub(super) async fn open(
        cluster: &Cluster,
        query: &Query,
        from: ResourceVersion,
    ) -> Result<Self, Error> {
        let resource = cluster.resource(&query.kind, query.version.as_deref()).await?;
        let seconds = fastrand::u64(LIFETIME);
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &from.to_string()),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let asked = Instant::now();
        let reply = query.send(cluster, &resource, &parameters, METADATA, OPEN_TIMEOUT).await?;
        Ok(Self {
            resource,
            reply,
            unread: Bytes::new(),
            peeked: None,
            has_events: false,
            asked,
            due: asked + Duration::from_secs(seconds),
        })
    }

    pub(super) fn age(&self) -> Duration {
        self.asked.elapsed()
    }

    pub(super) fn has_events(&self) -> bool {
        self.has_events
    }

    /// Waits until the watch has delivered an event, or has stayed open for `enough`.
    pub(super) async fn await_activity(&mut self, enough: Option<Duration>) -> Result<(), Error> {
        let ends = || Error::new(Cause::Server, "the watch ends before it has brought anything");
        if let Some(enough) = enough {
            let Ok(chunk) = timeout(enough, self.reply.chunk()).await else { return Ok(()) };
            self.unread = chunk?.ok_or_else(ends)?;
        }
        match self.next().await? {
            SessionEvent::Ended { on_time: false } => return Err(ends()),
            received => self.peeked = Some(received),
        }
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Result<SessionEvent, Error> {
        let received = match self.peeked.take() {
            Some(received) => received,
            None => self.read().await?,
        };
        self.has_events |= !matches!(received, SessionEvent::Ended { .. });
        Ok(received)
    }

    async fn read(&mut self) -> Result<SessionEvent, Error> {
        let Some(mut event) = self.line().await? else {
            let expected = self.due - Duration::from_secs(1)..self.due + Duration::from_secs(2);
            return Ok(SessionEvent::Ended { on_time: expected.contains(&Instant::now()) });
        };
        let mut object = event["object"].take();
        let received = match event["type"].as_str().filter(|_| object.is_object()) {
            Some("ADDED" | "MODIFIED") => SessionEvent::Applied,
            Some("DELETED") => SessionEvent::Deleted,
            Some("BOOKMARK") => return Ok(SessionEvent::Bookmark(ResourceVersion::of(&object))),
            Some("ERROR") => {
                let code = object["code"].as_u64().and_then(|code| code.try_into().ok());
                return Err(classify(
                    code.unwrap_or(500),
                    &object,
                    About::kind(&self.resource.kind),
                ));
            }
            _ => {
                return Err(Error::new(Cause::Server, "the watch sent something that is no event"));
            }
        };
        self.resource.stamp(&mut object);
        Ok(received(object))
    }

    /// The next event. No buffer outlives it, so a large object leaves nothing behind.
    async fn line(&mut self) -> Result<Option<Value>, Error> {
        let mut start = Vec::new();
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let rest = self.unread.split_to(end + 1);
                if !start.is_empty() {
                    append(&mut start, &rest)?;
                    return parse_event(&start).map(Some);
                } else if !rest.trim_ascii().is_empty() {
                    return parse_event(&rest).map(Some);
                }
                continue;
            }
            append(&mut start, &std::mem::take(&mut self.unread))?;
            // A backlog that is still arriving after the end was due is not silence.
            self.reply.set_deadline(Some(self.due.max(Instant::now()) + GRACE));
            match self.reply.chunk().await? {
                Some(chunk) => self.unread = chunk,
                None if start.is_empty() => return Ok(None),
                None => return Err(Error::new(Cause::Connect, "the watch ended inside an event")),
            }
        }
    }
}
