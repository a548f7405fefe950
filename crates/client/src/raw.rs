//! Requests whose answer is passed on as it is: those through a Service's proxy, or of another program.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};

use crate::{Cluster, Error, transport::REQUEST_TIMEOUT};

/// A backstop for the head of the response. Whoever made the request has the real deadline.
const HEAD_TIMEOUT: Duration = Duration::from_secs(600);

/// An answer with any status. Unlike an [`Error`], its body is not safe to show.
#[derive(Debug)]
pub struct RawReply {
    /// The HTTP status.
    pub code: u16,
    /// `None` if it is over the limit.
    pub body: Option<Vec<u8>>,
}

impl Cluster {
    /// GETs `path` as it is, and reads at most `limit` bytes. It follows no redirect.
    pub async fn get_raw(&self, path: &str, limit: usize) -> Result<RawReply, Error> {
        self.send_raw(path, Request::new(Bytes::new()), limit).await
    }

    /// The same with the method, headers and body of `request`.
    pub async fn send_raw(
        &self,
        path: &str,
        request: Request<Bytes>,
        limit: usize,
    ) -> Result<RawReply, Error> {
        let response = self.transport().send(path, request, REQUEST_TIMEOUT).await?;
        let (code, mut reply, mut body) =
            (response.status().as_u16(), response.into_body(), Vec::new());
        while let Some(chunk) = reply.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Ok(RawReply { code, body: None });
            }
            body.extend_from_slice(&chunk);
        }
        Ok(RawReply { code, body: Some(body) })
    }

    /// Sends `request` with this cluster's credentials, and streams the answer, whatever its status.
    ///
    /// Only the path and the query of its URI count. Its headers are sent as they are.
    pub async fn forward(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<UnsyncBoxBody<Bytes, Error>>, Error> {
        let path = request.uri().path_and_query().map_or("/", |it| it.as_str()).to_owned();
        let mut response = self.transport().send(&path, request, HEAD_TIMEOUT).await?;
        response.body_mut().set_deadline(None);
        Ok(response.map(BodyExt::boxed_unsync))
    }
}
