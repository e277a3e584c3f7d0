//! One exchange on a connection, which only the task that awaits the response drives.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::http1;
use tower::BoxError;

use super::SendError;
use super::dialer::{RequestDefaults, Stream};
use super::message::{Request, Response};
use super::pool::Pool;
use crate::connector::net::describe_root_cause;

/// A stream to the server, with its HTTP state.
pub(super) struct Socket {
    defaults: Arc<RequestDefaults>,
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the stream has closed. Dropping it fails the pending response.
    driver: Option<http1::Connection<Stream, Full<Bytes>>>,
}

impl Socket {
    pub async fn new(
        stream: Stream,
        defaults: Arc<RequestDefaults>,
    ) -> Result<Box<Self>, BoxError> {
        let (sender, driver) = http1::handshake(stream).await?;
        Ok(Box::new(Self { defaults, sender, driver: Some(driver) }))
    }

    /// Whether the last exchange is complete, and the server has neither closed the stream nor sent
    /// anything since.
    pub fn check_reusable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    fn drive(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| Pin::new(driver).poll(context).is_ready());
    }
}

/// A connection that is reserved for one request. Dropping it returns a reusable socket to its pool.
pub(crate) struct Connection {
    socket: Option<Box<Socket>>,
    pool: Arc<Pool>,
}

impl Connection {
    pub(super) fn new(socket: Box<Socket>, pool: Arc<Pool>) -> Self {
        Self { socket: Some(socket), pool }
    }

    /// Sends `request`, and waits for the head of its response.
    pub async fn send(mut self, request: Request) -> Result<Response, SendError> {
        let socket = self.socket.as_mut().ok_or(SendError::NotSent("no connection".into()))?;
        let Request { method, url, headers, body } = request;
        let request = socket.defaults.build_request(method, &url, headers, Full::new(body));
        let request = request.map_err(|error| SendError::NotSent(error.to_string()))?;
        let mut pending = pin!(socket.sender.send_request(request));
        let response =
            poll_fn(|context| self.poll_with(context, |context| pending.as_mut().poll(context)));
        let response =
            response.await.map_err(|error| SendError::Lost(describe_root_cause(&error)))?;
        Ok(Response::new(url, response.map(|body| ResponseBody { body, connection: self })).await)
    }

    /// Calls `poll`, whose progress depends on the socket, and drives the socket if it is pending.
    fn poll_with<T>(
        &mut self,
        context: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // This also replaces the waker that `poll` has stored, so that the task does not wake itself.
        if let Poll::Ready(output) = poll(&mut Context::from_waker(Waker::noop())) {
            return Poll::Ready(output);
        }
        self.socket.iter_mut().for_each(|socket| socket.drive(context));
        poll(context)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(socket) = self.socket.take_if(|socket| socket.check_reusable()) {
            self.pool.insert(socket);
        }
    }
}

pub(super) struct ResponseBody {
    // Dropped first, so that hyper discards the unread bytes if all have arrived, or closes the stream.
    body: Incoming,
    connection: Connection,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, connection } = self.get_mut();
        let frame =
            connection.poll_with(context, |context| Pin::new(&mut *body).poll_frame(context));
        frame.map_err(BoxError::from)
    }
}
