//! The explanation in one sentence.

use crate::report::table::{counted, or_blank, seconds};
use inferometer_model::{Clock, EventType, Gpu, Phase};

use super::Explanation;
use super::idle;
use super::part::{How, Kind, Part, total};
use inferometer_model::window::Unit;

/// A change of this many percent is not called noise, however uncertain it is.
const NEVER_NOISE: f64 = 20.0;
/// Above this relative rise, steps that are within noise may still have got slower.
const NOTABLE: f64 = 0.05;

impl Explanation {
    pub(super) fn sentence(&self) -> String {
        if let Some(equal) = &self.equal_load {
            return self.sentences_at_equal_load(equal);
        }
        let told = |is_told: bool| {
            let findings = self.findings.iter();
            let findings =
                findings.filter(|of| (of.cause.is_some() || of.is_straggler()) == is_told);
            Vec::from_iter(findings.map(|finding| &*finding.text))
        };
        let lead = told(true).join(", and ");
        let is_load = |part: &&Part| part.kind == Kind::Load;
        let first = self.causes.iter().find(|part| !is_load(part));
        let (head, has_risen) = (self.head(), self.is_real && self.change > 0.0);
        let link = if has_risen { " because" } else { ", but" };

        let main = match (self.causes.iter().find(is_load), first) {
            (Some(_), first) => self.of_load(&lead, first),
            (None, Some(first)) if !lead.is_empty() => {
                format!("{head}{link} {lead}; most of all, {}", self.clause(first))
            }
            (None, _) if has_risen => head + &self.reason(&self.causes),
            (None, Some(first)) if self.is_real && !self.improvements.is_empty() => {
                let [best, worst] = [&self.improvements[0], first].map(|part| self.clause(part));
                format!("{head}: {best}, but {worst}")
            }
            (None, Some(first)) => {
                format!("{head}, but {}{}", self.clause(first), others(&self.causes))
            }
            (None, None) if self.is_real => head + &self.reason(&self.improvements),
            (None, None) if self.change > NOTABLE * self.base.seconds_per_step => head,
            (None, None) => format!("{head}, and nothing got slower"),
        };
        [vec![&*main], told(false)].concat().join("; ") + "."
    }

    /// Why the step changed. `parts` are those that clearly moved with it, largest first.
    fn reason(&self, parts: &[Part]) -> String {
        let first = parts.first();
        let then_first = first.map(|part| format!("; {}", self.clause(part)));
        let then_first = then_first.unwrap_or_default();
        if let Some(module) = self.leading_module() {
            return format!(" because {}{then_first}", self.clause(module));
        }
        match (first, self.mostly_in_the_rest(first)) {
            (_, Some(rest)) => format!(", mostly {rest}{then_first}"),
            (Some(first), None) if self.is_most(first.change) => {
                // A step that got faster needs no list of further reasons.
                let others = if self.change > 0.0 {
                    others(parts)
                } else {
                    String::new()
                };
                format!(" because {}{others}", self.clause(first))
            }
            (Some(first), None) if self.is_most(total(parts)) => format!(
                ", in several parts of which none explains most of it; the largest change is that {}",
                self.clause(first)
            ),
            (Some(_), None) => format!(", mostly for no cause that stands out{then_first}"),
            (None, None) if self.change > 0.0 => {
                ", but no one part grew by more than its noise".into()
            }
            (None, None) => ", and nothing got slower".into(),
        }
    }

    /// Whether `change` is more than half of the step's change, and in the same direction.
    fn is_most(&self, change: f64) -> bool {
        self.is_real && change / self.change > 0.5
    }

    /// The module that explains most of the change, unless its time only came from other modules.
    /// Beside kernels, a module's time on the host is only that of launching them.
    fn leading_module(&self) -> Option<&Part> {
        let timed = |clock: Clock| {
            let kind = Kind::Op(EventType::Module, clock);
            self.modules.iter().filter(move |part| part.kind == kind)
        };
        let leads = |part: &&Part| part.is_significant() && self.is_most(part.change);
        (timed(self.clock).find(leads)).filter(|_| self.is_most(total(timed(self.clock))))
    }

    /// Says where most of the change is, if that is in no part and is more than that of `first`.
    fn mostly_in_the_rest(&self, first: Option<&Part>) -> Option<String> {
        let is_largest = first.is_none_or(|part| self.unexplained.abs() > part.change.abs());
        if !(self.is_most(self.unexplained) && is_largest) {
            return None;
        }
        let [before, after] = self.rest.both(|rest| rest.overlap_seconds);
        Some(if self.is_most(before - after) {
            let direction = if after < before { "less" } else { "more" };
            format!("because its parts overlap {direction}")
        } else {
            let by = self.amount(self.unexplained);
            format!("in the time that was not attributed to any part, which is {by}")
        })
    }

    pub(super) fn step(&self) -> String {
        match (self.unit, self.base.phase, self.current.phase) {
            (Unit::Request, ..) => "request".into(),
            (Unit::Recording, ..) => "recording".into(),
            (_, old, new) if old != new || new == Phase::None => "step".into(),
            (.., phase) => format!("{phase} step"),
        }
    }

    pub(super) fn head(&self) -> String {
        let subject = format!("Time per {}", self.step());
        let [before, after] =
            [&self.base, &self.current].map(|side| seconds(side.seconds_per_step));
        let verb = if self.change > 0.0 { "rose" } else { "fell" };
        let share = self.change.abs() / self.base.seconds_per_step * 100.0;
        match share {
            _ if !self.is_real && before == after => format!("{subject} is unchanged at {after}"),
            NEVER_NOISE.. if !self.is_real => format!(
                "{subject} {verb} {share:.1}% ({before} to {after}), though too unsteadily to be sure"
            ),
            _ if !self.is_real => format!("{subject} is within noise ({before} to {after})"),
            1.0..f64::INFINITY => format!("{subject} {verb} {share:.1}% ({before} to {after})"),
            _ => format!(
                "{subject} {verb} by {} from {before}",
                seconds(self.change.abs())
            ),
        }
    }

    /// Load also makes kernels longer, so only growth beyond it shows that the code is slower.
    fn of_load(&self, load: &str, first: Option<&Part>) -> String {
        let head = self.head();
        let explained = total(self.causes.iter().filter(|part| part.kind == Kind::Load));
        let is_mix_alone = self.base.phase == self.current.phase
            && (self.causes.iter())
                .all(|part| part.kind != Kind::Load || part.op == "prefill share");
        let outgrown = self.findings.iter().find_map(|of| of.outgrown.as_ref());
        let beyond = outgrown.is_some() || self.change - explained > 0.1 * self.change.abs();
        let first = self.leading_module().or(outgrown).or(first);
        match first {
            None if is_mix_alone && !(self.is_real && self.change > 0.0) => format!(
                "The mean step takes {} more because of load: {load}; t{}, so the code is as fast as before",
                seconds(explained),
                &head[1..],
            ),
            Some(first) if is_mix_alone => format!(
                "The mean step takes {} more because of load: {load}; besides, t{}, and {}",
                seconds(explained),
                &head[1..],
                self.clause(first),
            ),
            _ if is_mix_alone || beyond => {
                let most = match self.mostly_in_the_rest(first) {
                    Some(rest) => Some(format!(", and the change is mostly {rest}")),
                    None => first.map(|first| format!(", and {}", self.clause(first))),
                };
                let most = most.unwrap_or_default();
                format!("{head} partly because of load: {load}; that does not explain it all{most}")
            }
            _ => format!("{head} because of load: {load}; nothing shows that the code is slower"),
        }
    }

    fn amount(&self, change: f64) -> String {
        let by = format!("{} {}", seconds(change.abs()), direction(change));
        match self.unit {
            Unit::Step => format!("{by} a step"),
            Unit::Request => format!("{by} a request"),
            Unit::Recording => by,
        }
    }

    pub(super) fn clause(&self, part: &Part) -> String {
        let (by, direction) = (self.amount(part.change), direction(part.change));
        let (op, gpu) = (&part.op, part.gpu);
        let place = on(gpu);
        let how = or_blank(Some(how(part)).filter(|how| !how.is_empty()), |how| {
            format!(" ({how})")
        });
        match part.kind {
            Kind::Idle if op == idle::NAME => format!("GPU {gpu} is idle {by}"),
            Kind::Idle => format!("GPU {gpu} is idle {by} while the host is in `{op}`"),
            Kind::Spread => {
                format!("many ops{place} each take a little {direction}, together {by}")
            }
            Kind::Stage => format!("the stage `{op}` takes {by}"),
            Kind::Op(EventType::Module, _) => {
                format!("the module `{op}`{place} takes {by}{how}")
            }
            _ => format!("`{op}`{place} takes {by}{how}"),
        }
    }
}

/// Words to follow a name, or none for work on no GPU.
pub(super) fn on(gpu: Gpu) -> String {
    or_blank((gpu != Gpu::None).then_some(gpu), |gpu| {
        format!(" on GPU {gpu}")
    })
}

fn direction(change: f64) -> &'static str {
    if change > 0.0 { "more" } else { "less" }
}

/// Counts the causes after the first.
fn others(causes: &[Part]) -> String {
    let Some((first, rest)) = causes.split_first() else {
        return String::new();
    };
    let is_same = |part: &&Part| (&part.op, part.kind) == (&first.op, first.kind);
    let same = rest.iter().filter(is_same).count() as u64;
    let more = rest.len() as u64 - same;
    let gpus = format!(", likewise on {}", counted(same, "more GPU"));
    let causes = format!(", with {}", counted(more, "smaller cause"));
    let said = [(same, gpus), (more, causes)].into_iter();
    said.filter_map(|(count, text)| (count > 0).then_some(text))
        .collect()
}

/// How an op's calls changed, in a few words.
pub(super) fn how(part: &Part) -> String {
    let Some(calls) = part.calls else {
        return String::new();
    };
    let count = |calls: f64| (calls * 100.0).round() / 100.0;
    match calls.how {
        How::New => "new".into(),
        How::Vanished => "vanished".into(),
        How::Unchanged => String::new(),
        How::MoreCalls | How::FewerCalls => {
            format!("{} calls, from {}", count(calls.after), count(calls.before))
        }
        How::SlowerCalls | How::FasterCalls => {
            let [old, new] = [part.before / calls.before, part.after / calls.after].map(seconds);
            format!("{new} a call, from {old}")
        }
    }
}
