//! When to send: the interval, retries with backoff, and the last flush.

use std::{sync::Arc, time::Duration};

use inferometer_model::{Snapshot, printable};
use tokio::time::{self, Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::encode::Temporality;
use super::health::{Loss, PushHealth};
use super::outbox::Outbox;
use super::settings::Settings;
use super::transport::{Reply, Transport};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// So that one wrong `Retry-After` cannot silence the exporter for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
/// How long a request in flight may go on after a stop. Cutting it off and sending it again
/// would count its deltas twice.
const STOP_GRACE: Duration = Duration::from_secs(1);
const LAST_FLUSH: Duration = Duration::from_secs(4);
const WARNING_INTERVAL: Duration = Duration::from_secs(5 * 60);
const MAX_CAUSE_BYTES: usize = 400;

pub(super) struct Delivery<'a, T> {
    settings: &'a Settings,
    transport: T,
    health: &'a PushHealth,
    outbox: Outbox<'a>,
    backoff: Duration,
    /// Backoff and `Retry-After` hold from one push to the next.
    not_before: Instant,
    next_warning: Instant,
    /// Whether the latest log line was a warning, so that a recovery is logged too.
    has_warned: bool,
}

impl<'a, T: Transport> Delivery<'a, T> {
    pub fn new(settings: &'a Settings, transport: T, health: &'a PushHealth) -> Self {
        Self {
            settings,
            transport,
            health,
            outbox: Outbox::new(settings, health),
            backoff: FIRST_BACKOFF,
            not_before: Instant::now(),
            next_warning: Instant::now(),
            has_warned: false,
        }
    }

    pub async fn run(mut self, snapshot: impl Fn() -> Arc<Snapshot>, stop: &CancellationToken) {
        let mut ticks = time::interval(self.settings.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            let deadline = Instant::now() + self.settings.push_timeout;
            if self.settings.encoding.temporality == Temporality::Delta {
                self.drain(deadline, stop).await;
            }
            self.outbox.collect(snapshot(), false);
            self.drain(deadline, stop).await;
        }

        // The process is about to exit, so the last flush does not wait out a backoff.
        (self.not_before, self.backoff) = (Instant::now(), FIRST_BACKOFF);
        let deadline = Instant::now() + self.settings.push_timeout.min(LAST_FLUSH);
        self.outbox.collect(snapshot(), true);
        self.drain(deadline, &CancellationToken::new()).await;
        let unsent = self.outbox.abandon();
        if unsent > 0 {
            let destination = self.settings.destination();
            tracing::warn!("stopping with {unsent} points that {destination} did not take in time");
        }
    }

    /// Sends what waits, in order, until none is left, time is up or `stop` comes.
    async fn drain(&mut self, deadline: Instant, stop: &CancellationToken) {
        while let Some(batch) = self.outbox.front() {
            if self.not_before.max(Instant::now()) >= deadline {
                return;
            }
            let pause = time::sleep_until(self.not_before);
            if stop.run_until_cancelled(pause).await.is_none() {
                return;
            }

            let limit = deadline.min(Instant::now() + self.settings.request_timeout);
            let cut_off = async {
                let stopped = async {
                    stop.cancelled().await;
                    time::sleep(STOP_GRACE).await;
                };
                let _ = time::timeout_at(limit, stopped).await;
            };
            let reply = tokio::select! {
                biased;
                reply = self.transport.send(batch.body.clone()) => reply,
                () = cut_off => Reply::Retry { cause: "no answer in time".into(), after: None },
            };
            self.settle(reply, batch.points);
        }
    }

    fn settle(&mut self, reply: Reply, points: u64) {
        match reply {
            Reply::Retry { cause, after } => {
                self.health.count_failure();
                // Jitter keeps the exporters of a fleet from all coming back at once.
                let backoff = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
                let asked = after.unwrap_or_default().min(MAX_RETRY_AFTER);
                self.not_before = Instant::now() + backoff.max(asked);
                self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
                self.warn("failed and will be tried again", &cause);
                return;
            }
            Reply::Refused { cause } => {
                self.health.count_failure();
                self.health.count_loss(Loss::Refused, points);
                self.warn(&format!("was refused, losing {points} points"), &cause);
            }
            Reply::Accepted { rejected, remark } => {
                self.health.count_push();
                let rejected = rejected.min(points);
                self.health.count_loss(Loss::Rejected, rejected);
                if rejected > 0 || !remark.is_empty() {
                    self.warn(&format!("had {rejected} points rejected"), &remark);
                } else if std::mem::take(&mut self.has_warned) {
                    tracing::info!("push to {} works again", self.settings.destination());
                }
            }
        }
        self.outbox.pop();
        self.backoff = FIRST_BACKOFF;
    }

    fn warn(&mut self, what: &str, cause: &str) {
        if Instant::now() < self.next_warning {
            return;
        }
        self.next_warning = Instant::now() + WARNING_INTERVAL;
        self.has_warned = true;
        let cause = self.settings.redact(cause.trim());
        let cause = printable(&cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)]);
        tracing::warn!("push to {} {what}: {cause}", self.settings.destination());
    }
}
