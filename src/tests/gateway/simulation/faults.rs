//! Network faults, crashes, and changes of the time, the facts and the configuration.

use countersign::gateway::{Call, CallKind, CallResult};
use serde_json::json;

use super::actors::{ACCOUNT, CASES};
use super::host::{Host, advance_clocks};
use super::settings::Settings;
use super::{DelayedCommand, Simulation};
use crate::fixture::{NOTE_POLICY, PRINCIPALS};

impl Simulation {
    pub fn start_host(&mut self, index: usize) -> Host<Settings> {
        // A gateway does not start on files that do not load.
        self.latest_settings.broken_file = None;
        let config = self.latest_settings.build_config(&self.fixture.sandbox);
        let clock = self.clocks[index].clone();
        Host::start(&mut self.fixture.sandbox, clock, self.latest_settings, config)
    }

    fn run_call(&mut self, index: usize, call: Call) -> CallResult {
        let result = call.run(self.clocks[index].now());
        self.record_send_times(index);
        result
    }

    /// Makes a random connector call of host `index`. Its reply may be delayed, or it may time out.
    pub fn make_call(&mut self, index: usize) {
        let calls = &mut self.hosts[index].gateway.calls;
        let Some(call) = calls.remove(self.random.usize(..calls.len().max(1))) else { return };
        match self.random.u8(0..10) {
            choice @ 0..8 => {
                let reply = self.run_call(index, call);
                match choice {
                    0..6 => self.hosts[index].gateway.deliver(reply),
                    _ => self.delayed_replies.push((index, reply)),
                }
            }
            choice => {
                let (timeout_result, command) = call.time_out();
                self.hosts[index].gateway.deliver(timeout_result);
                match command {
                    Some(call) if choice == 8 => drop(self.run_call(index, call)),
                    command => self.delay_commands(index, command),
                }
            }
        }
    }

    fn delay_commands(&mut self, host_index: usize, calls: impl IntoIterator<Item = Call>) {
        let delay = |call| DelayedCommand { call, host_index, has_sender_crashed: false };
        self.delayed_commands.extend(calls.into_iter().map(delay));
    }

    pub fn deliver_reply(&mut self) {
        if !self.delayed_replies.is_empty() {
            let reply_index = self.random.usize(..self.delayed_replies.len());
            let (host_index, reply) = self.delayed_replies.swap_remove(reply_index);
            self.hosts[host_index].gateway.deliver(reply);
        }
    }

    /// Lets a random delayed command reach its system.
    pub fn apply_delayed_command(&mut self) {
        if !self.delayed_commands.is_empty() {
            let DelayedCommand { call, host_index, has_sender_crashed } =
                self.delayed_commands.swap_remove(self.random.usize(..self.delayed_commands.len()));
            let reply = self.run_call(host_index, call);
            self.delayed_replies.extend((!has_sender_crashed).then_some((host_index, reply)));
        }
    }

    /// Replaces the gateway of host `index`. The commands that it had started are delayed.
    pub fn crash_gateway(&mut self, index: usize) {
        let restarted = self.start_host(index);
        let mut crashed = std::mem::replace(&mut self.hosts[index], restarted);
        self.delayed_replies.retain(|(host_index, _)| *host_index != index);
        let calls = crashed.gateway.calls.drain(..);
        self.delay_commands(index, calls.filter(|call| call.kind() == CallKind::Apply));
        for command in &mut self.delayed_commands {
            command.has_sender_crashed |= command.host_index == index;
        }
    }

    pub fn advance_time(&mut self) {
        let seconds = self.pick(&[1, 1, 5, 5, 5, 125, 290, 1800]);
        advance_clocks(&self.fixture.sandbox, &self.clocks, seconds);
    }

    pub fn change_facts(&mut self) {
        let case = self.pick(&CASES);
        let (record, fact, value) = self.pick(&[
            (case, "state", json!("Open")),
            (case, "state", json!("Closed")),
            (case, "sensitivity", json!("Standard")),
            (case, "sensitivity", json!("Restricted")),
            (case, "sensitivity", json!(null)),
            (case, "requiresAcknowledgment", json!(true)),
            (case, "requiresAcknowledgment", json!(false)),
            (case, "tenant", json!("tenant-b")),
            (CASES[3], "sensitivity", json!("Standard")),
            (ACCOUNT, "restricted", json!(true)),
        ]);
        self.fixture.set_fact(record, fact, value);
    }

    /// Saves new settings, which no host has loaded yet.
    pub fn change_settings(&mut self) {
        let broken_file = self.pick(&[PRINCIPALS, NOTE_POLICY]);
        let settings = &mut self.latest_settings;
        match self.random.u8(0..5) {
            _ if settings.broken_file.is_some() => settings.broken_file = None,
            0 => settings.broken_file = Some(broken_file),
            1 | 2 => settings.is_supervisor_role_revoked ^= true,
            _ => settings.policy_revision = (settings.policy_revision + 1).min(9),
        }
    }

    /// Makes the latest settings visible to host `index`.
    pub fn reload_config(&mut self, index: usize) {
        let settings = self.latest_settings;
        if self.hosts[index].settings != settings {
            self.hosts[index].set_config(settings, settings.build_config(&self.fixture.sandbox));
        }
    }
}
