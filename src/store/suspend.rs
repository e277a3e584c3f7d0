//! Keeps this process from being suspended (Ctrl-Z) while it holds a database's write lock, which
//! would block every other process until it is continued.

use std::io;

use parking_lot::{Condvar, Mutex};
use rustix::process::{self, Signal};
use signal_hook::{consts::SIGTSTP, iterator::Signals, low_level::emulate_default_handler};

static STATE: Mutex<State> =
    Mutex::new(State { permit_count: 0, is_paused: false, suspension_count: None });
static STATE_CHANGED: Condvar = Condvar::new();

struct State {
    permit_count: usize,
    is_paused: bool,
    /// How many times the process has been suspended and continued. `None` without the handler.
    suspension_count: Option<u64>,
}

/// Held for the duration of each write transaction. A thread holds at most one.
pub struct WritePermit(());

impl WritePermit {
    /// Blocks while the process is about to be suspended.
    pub fn acquire() -> Self {
        let mut state = STATE.lock();
        STATE_CHANGED.wait_while(&mut state, |state| state.is_paused);
        state.permit_count += 1;
        Self(())
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        STATE.lock().permit_count -= 1;
        STATE_CHANGED.notify_all();
    }
}

/// Handles SIGTSTP from now on: the process stops only once it has no write transaction.
pub fn install_handler() -> io::Result<()> {
    // The kernel discards SIGTSTP for a session leader's group, which no shell could continue.
    // Both ids can be 0 in a container, and rustix's `Pid` cannot represent that.
    if nix::unistd::getsid(None)? == nix::unistd::getpgrp() {
        return Ok(());
    }
    let mut signals = Signals::new([SIGTSTP])?;
    let handle_signals = move || signals.forever().for_each(|_| suspend_between_writes());
    std::thread::Builder::new().name("suspend".into()).spawn(handle_signals)?;
    STATE.lock().suspension_count = Some(0);
    Ok(())
}

fn suspend_between_writes() {
    let mut state = STATE.lock();
    state.is_paused = true;
    STATE_CHANGED.wait_while(&mut state, |state| state.permit_count > 0);
    drop(emulate_default_handler(SIGTSTP));
    state.is_paused = false;
    state.suspension_count = state.suspension_count.map(|count| count + 1);
    STATE_CHANGED.notify_all();
}

/// Sends SIGTSTP to this process's group, as Ctrl-Z does, and returns once it has been continued.
pub fn suspend_process_group() -> io::Result<()> {
    let count = STATE.lock().suspension_count;
    process::kill_current_process_group(Signal::TSTP)?;
    STATE_CHANGED
        .wait_while(&mut STATE.lock(), |state| count.is_some() && state.suspension_count == count);
    Ok(())
}
