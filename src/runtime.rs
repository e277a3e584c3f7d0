//! The process's one tokio runtime.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

const THREAD_NAME: &str = "countersign-rt";

/// It is never dropped, so the process exits without waiting for its tasks.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().thread_name(THREAD_NAME).enable_all().build());

/// Returns the runtime's handle. The first call starts the runtime, with a worker for each core.
pub fn get_handle() -> io::Result<&'static Handle> {
    RUNTIME.as_ref().map(Runtime::handle).map_err(|error| {
        io::Error::new(error.kind(), format!("the async runtime did not start: {error}"))
    })
}

/// Polls `future` to completion on the calling thread. It does not start or enter the runtime, so a
/// future that uses sockets or timers must be wrapped in [`run_in_context`].
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // Inside a tokio task, an exhausted cooperative budget would defer the wake-up indefinitely.
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

/// Enters the runtime for each poll of `future`, so that it can use sockets, timers and
/// `tokio::spawn` under any executor. The future is not moved to another thread.
pub async fn run_in_context<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let (handle, mut future) = (get_handle()?, pin!(future));
    let output = poll_fn(|context| {
        let _guard = handle.enter();
        future.as_mut().poll(context)
    });
    Ok(output.await)
}

/// Runs `work` on the runtime's pool for blocking calls. A panic in `work` is returned as an error.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    Ok(get_handle()?.spawn_blocking(work).await?)
}

/// Runs CPU-heavy `work` on the calling thread. If that is one of the runtime's workers, its other
/// tasks first move to another thread.
pub fn run_cpu_bound<T>(work: impl FnOnce() -> T) -> T {
    // `block_in_place` panics in a single-threaded runtime, which an embedding program may have.
    match std::thread::current().name() {
        Some(THREAD_NAME) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn block_on_does_not_enter_a_runtime() {
        assert!(block_on(async { Handle::try_current() }).is_err());
    }

    #[test]
    fn run_in_context_provides_timers_on_the_calling_thread() {
        let thread_id = block_on(run_in_context(async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            std::thread::current().id()
        }));
        assert_eq!(thread_id.unwrap(), std::thread::current().id());
    }
}
