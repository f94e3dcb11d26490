//! Runs the judges over a log of steps, with the ticks that an exporter would have made.

use inferometer_model::costs::Runs;
use inferometer_model::window::{Durations, Window};
use inferometer_model::{Identity, StepShape};

use super::{Baseline, IDLE, Incident, Incidents, Judges, TICK};

/// A service that has been silent for this many seconds is forgotten, as an exporter would.
const TTL: f64 = 900.0;
/// Several engines may write one log, so a row may start this many seconds before an earlier row.
const DISORDER: f64 = 600.0;
/// The most services and versions that may be in a log at the same time.
const MAX_SERVICES: usize = 1000;
/// The most notes on services that have gone.
const MAX_NOTES: usize = 100;

#[derive(Default)]
pub struct StepLogJudge {
    judges: Judges,
    services: Vec<Service>,
    /// The steps of the last row's service that its judge has yet to get.
    steps: Runs,
    current: usize,
    /// The end of the present tick.
    due: Option<f64>,
    ended: Vec<Incident>,
    notes: Vec<String>,
}

struct Service {
    name: String,
    version: Option<String>,
    identity: Identity,
    last_end: f64,
    /// Its last step that decoded, that step's end, and the sequences that were prefilled since.
    last_decode: Option<(StepShape, f64)>,
    prefill_seconds: f64,
    prefilled: u32,
    gaps: Durations,
}

impl StepLogJudge {
    /// Takes the next row. The error says why it cannot follow the earlier ones.
    #[inline]
    pub fn add(
        &mut self,
        (service, version): (&str, Option<&str>),
        start: f64,
        seconds: f64,
        shape: StepShape,
    ) -> Result<(), String> {
        let is_meant = |of: &Service| of.name == service && of.version.as_deref() == version;
        if !self.services.get(self.current).is_some_and(is_meant) {
            self.flush();
            self.current = match self.services.iter().position(is_meant) {
                Some(at) => at,
                None => self.add_service(service, version, start)?,
            };
        }
        let (end, due) = (start + seconds, *self.due.get_or_insert(start + TICK));
        if end < due - DISORDER {
            return Err(format!(
                "the step at {start} comes after one that is {:.0} s later; sort the rows by `start`",
                due - TICK - end
            ));
        }
        if end >= due {
            self.pass_time(start, end, &shape);
        }
        self.services[self.current].count_gaps(start, end, &shape);
        self.steps.push(&shape, seconds, false);
        // A log whose clock stands still must not fill the memory.
        if self.steps.len() == 1024 {
            self.flush();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Incidents {
        let ends = self.services.iter().map(|service| service.last_end);
        let last_end = ends.fold(0.0, f64::max);
        if self.due.is_some() {
            self.tick(last_end, 0);
        }
        // An incident is open at the end of the log only if its service still runs there.
        self.forget(|service| last_end - service.last_end > 6.0 * TICK);
        self.ended.extend(self.judges.open_incidents().cloned());
        (self.notes).extend(self.judges.iter().filter_map(|(_, judge)| judge.note()));
        Incidents::new(self.ended, self.notes)
    }

    fn add_service(
        &mut self,
        name: &str,
        version: Option<&str>,
        now: f64,
    ) -> Result<usize, String> {
        if self.services.len() == MAX_SERVICES {
            return Err(format!(
                "more than {MAX_SERVICES} services and versions run at the same time; check those two columns"
            ));
        }
        let identity = Identity::default().with_service(name);
        self.services.push(Service {
            name: name.into(),
            version: version.map(String::from),
            identity: identity.with_version(version.unwrap_or_default()),
            last_end: now,
            last_decode: None,
            prefill_seconds: 0.0,
            prefilled: 0,
            gaps: Durations::default(),
        });
        Ok(self.services.len() - 1)
    }

    fn flush(&mut self) {
        if !self.steps.is_empty() {
            let judge = (self.judges).get_or_new(&self.services[self.current].identity);
            judge.add_steps(&self.steps);
            self.steps.clear();
        }
    }

    /// Makes the ticks that are due before a step ends.
    fn pass_time(&mut self, start: f64, end: f64, shape: &StepShape) {
        let is_awaited = self.services[self.current].is_continued_by(shape);
        let mut ticks = 0.0;
        while let Some(due) = self.due.filter(|&due| due <= end) {
            let is_waiting = due > start || is_awaited;
            self.tick(due, if is_waiting { shape.batch_size() } else { 0 });
            // After a few minutes without steps, only the last tick can change anything.
            ticks += 1.0;
            let skipped = match ticks * TICK > 2.0 * IDLE {
                true => ((end - due) / TICK).floor().max(1.0),
                false => 1.0,
            };
            self.due = Some((due + skipped * TICK).max(due.next_up()));
        }
        self.services[self.current].last_end = end;
        if self.services.iter().any(|of| end - of.last_end > TTL) {
            let identity = self.services[self.current].identity.clone();
            self.forget(|service| end - service.last_end > TTL);
            let at = self.services.iter().position(|of| of.identity == identity);
            self.current = at.expect("the present service has just had a step");
        }
    }

    fn tick(&mut self, now: f64, waiting: u32) {
        self.flush();
        for (at, service) in self.services.iter_mut().enumerate() {
            let mut window = Window::default();
            let gaps = std::mem::take(&mut service.gaps);
            window.requests.inter_token_latency = Some(gaps);
            // A log does not show whether a prefill yields a token, so any step counts as progress.
            window.requests.output_tokens = Some(f64::from(service.last_end > now - TICK));
            window.requests.in_flight = Some(if at == self.current {
                waiting.into()
            } else {
                0.0
            });
            while let Err(setup) = (self.judges).advance(&service.identity, now, &window, None) {
                self.judges.remember(setup, Baseline::default());
            }
        }
        self.ended.extend(self.judges.take_ended());
    }

    fn forget(&mut self, is_gone: impl Fn(&Service) -> bool) {
        let gone = self.services.extract_if(.., |service| is_gone(service));
        let gone = Vec::from_iter(gone.map(|service| service.identity));
        let notes = gone.iter().filter_map(|of| self.judges.get(of)?.note());
        let room = MAX_NOTES.saturating_sub(self.notes.len());
        self.notes.extend(notes.take(room));
        self.judges.retain(|identity| !gone.contains(identity));
        self.ended.extend(self.judges.take_ended());
    }
}

impl Service {
    /// Whether a step decodes the very sequences that the last one did, which have then waited for it.
    #[inline]
    fn is_continued_by(&self, shape: &StepShape) -> bool {
        self.last_decode.is_some_and(|(last, _)| {
            let emitted = last.decode_tokens.unwrap_or(last.decode_sequences);
            shape.decode_sequences == last.decode_sequences
                && shape.decode_context.checked_sub(last.decode_context) == Some(emitted)
        })
    }

    /// Adds the time for which a step's sequences have waited for their tokens.
    #[inline]
    fn count_gaps(&mut self, start: f64, end: f64, shape: &StepShape) {
        self.last_end = end;
        if shape.decode_sequences == 0 {
            self.prefill_seconds += end - start;
            self.prefilled = self.prefilled.saturating_add(shape.prefill_sequences);
            return;
        }
        self.gaps.count += f64::from(shape.decode_tokens.unwrap_or(shape.decode_sequences));
        self.gaps.seconds += f64::from(shape.decode_sequences) * (end - start);
        if let Some((last, last_end)) = self.last_decode {
            let between = (start - last_end - self.prefill_seconds).max(0.0);
            // A longer time between steps is taken for idleness, unless the same sequences go on.
            if between < end - start || self.is_continued_by(shape) {
                let waiting = shape.decode_sequences.saturating_sub(self.prefilled);
                let waiting = f64::from(waiting.min(last.decode_sequences));
                self.gaps.seconds += waiting * (between + self.prefill_seconds);
            }
        }
        (self.last_decode, self.prefill_seconds, self.prefilled) = (Some((*shape, end)), 0.0, 0);
    }
}
