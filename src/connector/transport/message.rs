//! A request, and a response whose body is read on demand.

use std::convert::Infallible;
use std::future::ready;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tower::{BoxError, ServiceExt, service_fn};
use tower_http::decompression::Decompression;
use url::Url;

use super::connection::ResponseBody;
use crate::connector::net::describe_root_cause;

pub(crate) const REPLY_TOO_LARGE: &str = "the reply is larger than `max_reply_bytes`";

#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    /// Only its path and query are sent. The connection determines the server.
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new() }
    }
}

pub(crate) struct Response {
    pub status: StatusCode,
    /// Without `Content-Encoding`, if the body is decompressed.
    pub headers: HeaderMap,
    /// The request's URL.
    pub url: Url,
    body: UnsyncBoxBody<Bytes, BoxError>,
}

impl Response {
    pub(super) async fn new(url: Url, response: http::Response<ResponseBody>) -> Self {
        let response = if response.headers().contains_key(CONTENT_ENCODING) {
            // The decoders are only available as a layer around a service.
            let echo = service_fn(|request: http::Request<_>| {
                ready(Ok::<http::Response<ResponseBody>, Infallible>(request.into_body()))
            });
            let decode = Decompression::new(echo).oneshot(http::Request::new(response));
            let Ok(response) = Box::pin(decode).await;
            response.map(BodyExt::boxed_unsync)
        } else {
            response.map(BodyExt::boxed_unsync)
        };
        let (head, body) = response.into_parts();
        Self { status: head.status, headers: head.headers, url, body }
    }

    /// Returns the next bytes of the body, or `None` at its end.
    pub async fn read_chunk(&mut self) -> Result<Option<Bytes>, String> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(chunk) = frame.map_err(|error| describe_root_cause(&*error))?.into_data() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// Reads a body of at most `max_bytes`, measured after decompression.
    pub async fn read_body(&mut self, max_bytes: usize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.read_chunk().await? {
            if bytes.len() + chunk.len() > max_bytes {
                return Err(REPLY_TOO_LARGE.into());
            }
            bytes.extend_from_slice(&chunk);
        }
        // Some servers put a charset or "none" in this header.
        let coding = self.headers.get(CONTENT_ENCODING);
        if coding.is_some_and(|coding| coding != "identity") && str::from_utf8(&bytes).is_err() {
            return Err("the reply's `Content-Encoding` is not gzip, deflate, br or zstd".into());
        }
        Ok(bytes)
    }
}
