//! The explanation in one sentence.

use inferometer_model::report::table::seconds;
use inferometer_model::{Gpu, Phase};

use super::Explanation;
use super::idle;
use super::part::{How, Kind, Part, total};
use super::side::Unit;

impl Explanation {
    pub(super) fn sentence(&self) -> String {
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
            (None, Some(first)) if has_risen && total(&self.causes) < self.change / 2.0 => {
                format!(
                    "{head}, mostly for no cause that stands out; {}",
                    self.clause(first)
                )
            }
            (None, Some(first)) if self.is_real && !has_risen && !self.improvements.is_empty() => {
                let [best, worst] = [&self.improvements[0], first].map(|part| self.clause(part));
                format!("{head}: {best}, but {worst}")
            }
            (None, Some(first)) => {
                format!("{head}{link} {}{}", self.clause(first), self.others(first))
            }
            (None, None) if has_risen => match self.unexplained > self.change / 2.0 {
                true => format!("{head}, mostly outside all that was recorded"),
                false => format!("{head}, but no one part grew by more than its noise"),
            },
            (None, None) => match self.improvements.first() {
                Some(best) if self.is_real => format!("{head} because {}", self.clause(best)),
                _ => format!("{head}, and nothing got slower"),
            },
        };
        [vec![&*main], told(false)].concat().join("; ") + "."
    }

    pub(super) fn step(&self) -> String {
        match (self.unit, self.base.phase, self.current.phase) {
            (Unit::Request, ..) => "request".into(),
            (Unit::Recording, ..) => "recording".into(),
            (_, old, new) if old != new || new == Phase::None => "step".into(),
            (.., phase) => format!("{phase} step"),
        }
    }

    fn head(&self) -> String {
        let subject = format!("Time per {}", self.step());
        let [before, after] =
            [&self.base, &self.current].map(|side| seconds(side.seconds_per_step));
        let verb = if self.change > 0.0 { "rose" } else { "fell" };
        let share = self.change.abs() / self.base.seconds_per_step * 100.0;
        match share {
            _ if !self.is_real && before == after => format!("{subject} is unchanged at {after}"),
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
        let first = outgrown.or(first);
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
                let most = first.map(|first| format!(", and {}", self.clause(first)));
                let most = most.unwrap_or_default();
                format!("{head} partly because of load: {load}; that does not explain it all{most}")
            }
            _ => format!("{head} because of load: {load}; nothing shows that the code is slower"),
        }
    }

    fn clause(&self, part: &Part) -> String {
        let direction = if part.change > 0.0 { "more" } else { "less" };
        let by = format!("{} {direction}", seconds(part.change.abs()));
        let by = match self.unit {
            Unit::Step => format!("{by} a step"),
            Unit::Request => format!("{by} a request"),
            Unit::Recording => by,
        };
        let (op, gpu) = (&part.op, part.gpu);
        let place = match gpu {
            Gpu::None => String::new(),
            gpu => format!(" on GPU {gpu}"),
        };
        match part.kind {
            Kind::Idle if op == idle::NAME => format!("GPU {gpu} is idle {by}"),
            Kind::Idle => format!("GPU {gpu} is idle {by} while the host is in `{op}`"),
            Kind::Spread => {
                format!("many ops{place} each take a little {direction}, together {by}")
            }
            Kind::Stage => format!("the stage `{op}` takes {by}"),
            _ => format!("`{op}`{place} takes {by} ({})", how(part)),
        }
    }

    fn others(&self, first: &Part) -> String {
        let rest = &self.causes[1..];
        let same = rest
            .iter()
            .filter(|part| (&part.op, part.kind) == (&first.op, first.kind));
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        let same = same.count();
        let gpus = format!(", likewise on {same} more GPU{}", plural(same));
        let more = rest.len() - same;
        let causes = format!(", with {more} smaller cause{}", plural(more));
        let said = [(same, gpus), (more, causes)].into_iter();
        said.filter_map(|(count, text)| (count > 0).then_some(text))
            .collect()
    }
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
