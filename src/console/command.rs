//! Commands that the console returns to its driver, and their translation into [`Client`] calls.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::open_request::DetailQuery;
use super::signer::{SignatureRequest, Signer};
use super::{Event, HostEvent};
use crate::gateway::{
    Answered, Client, Detail, Error, Identity, Listing, Page, Pending, ReportPage, ReportQuery,
    Resource,
};
use crate::kernel::{ManualResolution, Outcome, Proposal, Reply, RequestId};

/// A side effect that the driver must perform.
#[derive(Debug)]
pub enum Command {
    /// Start this call, and send its result as an [`Event::Response`].
    Call(Call),
    /// Notify the user that these requests now need their answer.
    Arrived(Vec<RequestId>),
    /// Open this text in the user's editor, and send the result as an [`Event::Edited`].
    Edit(String),
    /// Forward this event to the embedding application.
    Host(HostEvent),
    /// Redraw the whole screen.
    Repaint,
    /// Restore the terminal and stop the process until it receives SIGCONT.
    Suspend,
    /// Exit the console.
    Quit,
}

/// A client call that has not been started.
#[derive(Debug)]
pub struct Call(pub(super) ClientRequest);

#[derive(Debug)]
pub(super) enum ClientRequest {
    Identity,
    List(Listing),
    Detail(RequestId, DetailQuery),
    Resource(RequestId),
    ReportPage(u64, ReportQuery),
    Acknowledge(RequestId, Reply, Option<Box<SignatureRequest>>),
    Decline(RequestId, String),
    Withdraw(RequestId),
    Settle(RequestId, Option<ManualResolution>),
    Edit(RequestId, String),
    Submit(Box<Proposal>),
}

/// The result of a [`Call`].
#[derive(Debug)]
pub struct Response(pub(super) Box<ClientResponse>);

#[derive(Debug)]
pub(super) enum ClientResponse {
    Identity(Result<Identity, Error>),
    Page(Listing, Result<Page, Error>),
    Detail(u64, Result<Box<Detail>, Error>),
    Resource(RequestId, Result<Resource, Error>),
    ReportPage(u64, Result<ReportPage, Error>),
    Answered(RequestId, Result<Answered, Error>),
    /// The result of a decline, a withdrawal or a settlement.
    Closed(RequestId, Result<Outcome, Error>),
    /// The result of submitting a form.
    Submitted(Result<Outcome, Error>),
}

impl Call {
    /// Like [`Self::start`], but an answer is first signed on another thread, if the reviewer can sign.
    pub(super) fn start_with_signer(
        self,
        client: &Arc<dyn Client>,
        signer: &Arc<Signer>,
    ) -> InFlight {
        let ClientRequest::Acknowledge(id, reply, Some(request)) = self.0 else {
            return self.start(&**client);
        };
        let ((responder, signature), client, signer) =
            (Pending::new(), client.clone(), signer.clone());
        // If the thread does not start, the responder is dropped and `signature` is an error.
        let sign = move || drop(responder.send(Ok(signer.sign(&request))));
        drop(std::thread::Builder::new().name("signer".into()).spawn(sign));
        let answer = async move {
            let signature =
                signature.await.unwrap_or_else(|_| Err("it could not be signed. Try again".into()));
            match signature.map_err(Error::NotSigned)? {
                Some(signature) => client.acknowledge_signed(id, reply, signature).await,
                None => client.acknowledge(id, reply).await,
            }
        };
        InFlight::from_write(answer, move |response| ClientResponse::Answered(id, response))
    }

    /// Starts the call on `client` without blocking. It signs nothing.
    pub(crate) fn start(self, client: &dyn Client) -> InFlight {
        let closed = |id, pending| {
            InFlight::from_write(pending, move |result| ClientResponse::Closed(id, result))
        };
        match self.0 {
            ClientRequest::Identity => {
                InFlight::from_read(client.identity(), ClientResponse::Identity)
            }
            ClientRequest::List(listing) => {
                InFlight::from_read(client.list(listing.clone()), |page| {
                    ClientResponse::Page(listing, page)
                })
            }
            ClientRequest::Detail(id, DetailQuery { query_id, needs_challenge }) => {
                let pending = if needs_challenge { client.open(id) } else { client.detail(id) };
                InFlight::from_read(pending, move |detail| {
                    ClientResponse::Detail(query_id, detail.map(Box::new))
                })
            }
            ClientRequest::Resource(id) => {
                InFlight::from_read(client.resource(id), move |result| {
                    ClientResponse::Resource(id, result)
                })
            }
            ClientRequest::ReportPage(query_id, query) => {
                InFlight::from_read(client.read_report_page(query), move |result| {
                    ClientResponse::ReportPage(query_id, result)
                })
            }
            ClientRequest::Acknowledge(id, reply, _) => {
                InFlight::from_write(client.acknowledge(id, reply), move |response| {
                    ClientResponse::Answered(id, response)
                })
            }
            ClientRequest::Decline(id, reason) => closed(id, client.decline(id, reason)),
            ClientRequest::Withdraw(id) => closed(id, client.withdraw(id)),
            ClientRequest::Settle(id, finding) => closed(id, client.settle(id, finding)),
            ClientRequest::Edit(id, text) => {
                InFlight::from_write(client.edit(id, text), ClientResponse::Submitted)
            }
            ClientRequest::Submit(proposal) => {
                InFlight::from_write(client.submit(*proposal), ClientResponse::Submitted)
            }
        }
    }
}

/// A started call. It is polled directly and needs no async runtime.
#[must_use]
pub(crate) struct InFlight {
    future: Option<Pin<Box<dyn Future<Output = ClientResponse>>>>,
    /// Whether the call changes a request. On exit, the console waits for such calls.
    pub(super) is_write: bool,
}

impl InFlight {
    fn from_read<T: 'static>(
        pending: impl Future<Output = Result<T, Error>> + 'static,
        to_response: impl FnOnce(Result<T, Error>) -> ClientResponse + 'static,
    ) -> Self {
        Self { future: Some(Box::pin(async { to_response(pending.await) })), is_write: false }
    }

    fn from_write<T: 'static>(
        pending: impl Future<Output = Result<T, Error>> + 'static,
        to_response: impl FnOnce(Result<T, Error>) -> ClientResponse + 'static,
    ) -> Self {
        Self { is_write: true, ..Self::from_read(pending, to_response) }
    }

    /// Returns the response event if the call has completed, and `None` before that or once the
    /// event has been taken.
    pub fn take(&mut self) -> Option<Event> {
        self.poll_event(Waker::noop())
    }

    /// Like [`Self::take`], but registers `waker` if the call is still pending.
    pub(super) fn poll_event(&mut self, waker: &Waker) -> Option<Event> {
        let poll = self.future.as_mut()?.as_mut().poll(&mut Context::from_waker(waker));
        let Poll::Ready(response) = poll else { return None };
        self.future = None;
        Some(Event::Response(Response(Box::new(response))))
    }
}
