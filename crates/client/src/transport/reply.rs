//! The body of a response.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderValue, Response, header::WARNING};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, Sleep, sleep_until},
};
use tower::BoxError;

use super::{http1, http2, pool::Pool};
use crate::{
    Cause, Error,
    json::{append, parse_object},
};

/// No stored object is larger, unless its text needs many escapes.
const USUAL_SIZE: usize = 2 << 20;

/// Lets one server send only two unusually large replies at a time. Flow control holds the others back.
#[derive(Clone)]
pub(super) struct ReplyBudget(Arc<Semaphore>);

impl Default for ReplyBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(2)))
    }
}

/// Where a body comes from.
pub(super) enum Source {
    Http2(http2::Body),
    /// The connection goes back to its pool once the body has been read to its end.
    Http1 {
        body: Incoming,
        lease: Option<(http1::Connection, Weak<Pool>)>,
    },
}

impl Source {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self {
            Self::Http2(body) => body.poll_chunk(cx).map_ok(Frame::data).map_err(Into::into),
            Self::Http1 { body, lease } => {
                let frame = ready!(Pin::new(body).poll_frame(cx));
                if frame.as_ref().is_none_or(Result::is_err)
                    && let Some((connection, pool)) = lease.take()
                    && let Some(pool) = pool.upgrade().filter(|_| frame.is_none())
                {
                    pool.release(connection);
                }
                Poll::Ready(frame).map_err(Into::into)
            }
        }
    }
}

/// A body that holds its connection, and fails if it has to wait past its deadline.
pub(crate) struct Reply {
    source: Source,
    warnings: Vec<HeaderValue>,
    pub(super) budget: Option<ReplyBudget>,
    deadline: Option<Instant>,
    /// Made only when there is something to wait for.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Reply {
    pub(super) fn new(source: Source) -> Self {
        Self { source, warnings: Vec::new(), budget: None, deadline: None, timer: None }
    }

    /// The `Warning` headers of the response.
    pub(crate) fn warnings(&self) -> &[HeaderValue] {
        &self.warnings
    }

    /// The body of `response`, which keeps its warnings.
    pub(super) fn of(response: Response<Self>) -> Self {
        let warnings = response.headers().get_all(WARNING).iter().cloned().collect();
        Self { warnings, ..response.into_body() }
    }

    pub(crate) fn set_deadline(&mut self, deadline: Option<Instant>) {
        if self.deadline != deadline {
            (self.deadline, self.timer) = (deadline, None);
        }
    }

    /// The next bytes, or `None` at the end.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = self.frame().await {
            if let Ok(data) = frame?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// The whole body as one JSON object.
    pub(crate) async fn object(mut self) -> Result<Value, Error> {
        let first = self.chunk().await?.unwrap_or_default();
        let Some(second) = self.chunk().await? else {
            return parse_object(&first);
        };
        let mut whole = [first, second].concat();
        let mut _turn = None;
        while let Some(chunk) = self.chunk().await? {
            if let Some(budget) = self.budget.take_if(|_| whole.len() > USUAL_SIZE) {
                _turn = Some(budget.0.acquire_owned().await);
            }
            append(&mut whole, &chunk)?;
        }
        parse_object(&whole)
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if let ready @ Poll::Ready(_) = self.source.poll_frame(cx) {
            return ready.map_err(|error| Error::transport("the answer was cut short", &*error));
        }
        let Some(deadline) = self.deadline else { return Poll::Pending };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        let late = |()| Some(Err(Error::new(Cause::Timeout, "the server went silent")));
        timer.as_mut().poll(cx).map(late)
    }
}
