//! Runs connector calls as tasks on the process's runtime.

use std::sync::Arc;

use super::call::{Call, CallKind};
use super::handle::{Executor, GatewayHandle};
use super::messages::Input;
use super::supervision::run_supervised;

/// Starts `call`, and sends its result to the engine.
pub(super) fn dispatch_call(handle: &Arc<GatewayHandle>, call: Call) {
    let Executor::Runtime(runtime) = handle.executor else { return };
    let is_limited = matches!(call.kind(), CallKind::Inspect | CallKind::Settle);
    let semaphore = is_limited.then(|| handle.call_limits.get_semaphore(&call, false));
    let handle = handle.clone();
    runtime.spawn(async move {
        let _permit = match &semaphore {
            Some(semaphore) => semaphore.acquire().await.ok(),
            None => None,
        };
        if !handle.inbox.is_closed() {
            handle.send_input(Input::CallResult(call.execute(handle.context.now()).await));
        }
    });
}

/// Starts one of the sweeper's probes. Its result reaches the engine only if it changes something.
pub(super) fn dispatch_probe(handle: &Arc<GatewayHandle>, call: Call) {
    let Executor::Runtime(runtime) = handle.executor else { return };
    let (semaphore, handle) = (handle.call_limits.get_semaphore(&call, true), handle.clone());
    runtime.spawn(async move {
        let _permit = semaphore.acquire().await;
        if handle.inbox.is_closed() {
            return;
        }
        let input = Input::CallResult(call.execute(handle.context.now()).await);
        let (_reader_permit, handle) =
            (handle.call_limits.probe_reader.acquire().await, handle.clone());
        let prepare = move || {
            run_supervised("reader", &handle.inbox, || drop(handle.prepare_and_enqueue(input)))
        };
        drop(runtime.spawn_blocking(prepare).await);
    });
}
