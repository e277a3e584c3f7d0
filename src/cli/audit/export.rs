//! `audit export` and `audit trace`.

use crate::cli::output::JsonLinesWriter;
use crate::cli::{Failure, Options, parse_request_id};
use crate::evidence::export_receipt;
use crate::gateway::{Error, audit};
use crate::kernel::{CorrelationId, Receipt, Request, RequestId, SignedReceipt};
use crate::store::Snapshot;

pub(super) fn print_all(options: &Options, has_digests: bool) -> Result<(), Failure> {
    let mut store = options.open_workspace()?.open_store()?;
    let (snapshot, mut lines) = (store.read()?, JsonLinesWriter::new());
    let requests = has_digests.then_some(&snapshot);
    audit::export(&snapshot, |stored| print_receipt(stored, requests, &mut lines))?;
    Ok(lines.flush()?)
}

pub(super) fn print_trace(options: &Options, id: &str) -> Result<(), Failure> {
    let mut store = options.open_workspace()?.open_store()?;
    let id = id
        .parse()
        .map_or_else(|_| parse_request_id(id), |CorrelationId(first)| Ok(RequestId(first)))?;
    let (snapshot, mut lines) = (store.read()?, JsonLinesWriter::new());
    let exists =
        audit::trace(&snapshot, id, |stored| print_receipt(stored, Some(&snapshot), &mut lines))?;
    exists.then_some(()).ok_or(Error::NotFound)?;
    Ok(lines.flush()?)
}

/// Prints `stored`, with its digest if `requests` has its content.
fn print_receipt(
    stored: SignedReceipt<'_>,
    requests: Option<&Snapshot<'_>>,
    lines: &mut JsonLinesWriter,
) -> Result<(), Failure> {
    let find_request = |receipt: &Receipt| match requests.zip(receipt.request_id) {
        Some((snapshot, id)) if snapshot.has_content(id)? => {
            Ok(snapshot.rows().get_request(id)?.map(|request| Request::clone(&request)))
        }
        _ => Ok::<_, Failure>(None),
    };
    Ok(lines.write(&export_receipt(stored, find_request)?)?)
}
