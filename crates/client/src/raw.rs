//! Requests whose answer is not from the Kubernetes API, such as those through a Service's proxy.

use bytes::Bytes;
use http::Request;

use crate::{Cluster, Error, transport::REQUEST_TIMEOUT};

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
}
