//! Passing on a request that another program made.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};

use crate::{Cluster, Error};

/// A backstop for the head of the response. Whoever made the request has the real deadline.
const HEAD_TIMEOUT: Duration = Duration::from_secs(600);

impl Cluster {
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
