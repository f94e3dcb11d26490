//! The verdict at equal load: first what happened to speed, then what else moved token latency.

use inferometer_model::{Clock, Phase};

use super::{EqualLoad, Outcome};
use crate::comparison::Explanation;
use crate::comparison::part::{Kind, Part};
use crate::latency::{Factor, Waterfall};
use crate::report::table::{percent, seconds};

/// A latency is mentioned if it moved by this share for another reason than speed.
const NOTABLE: f64 = 0.05;
/// The verdict says how much of the time was judged if it is less than this.
const MOST_OF_THE_TIME: f64 = 0.8;
/// Other parts that make up less of a step than this cannot show that everything slowed alike.
const LEAST_REST: f64 = 0.03;

impl Explanation {
    pub(in crate::comparison) fn sentences_at_equal_load(&self, equal: &EqualLoad) -> String {
        let speed = &equal.speed;
        let mut clauses = vec![self.of_speed(equal)];
        clauses.extend(self.findings.iter().map(|finding| finding.text.clone()));
        let mut sentences = vec![clauses.join("; ")];
        if speed.outcome != Outcome::Unknown && speed.judged_share < MOST_OF_THE_TIME {
            sentences.push(format!(
                "That covers the {:.0}% of the current time whose load the base had too",
                speed.judged_share * 100.0
            ));
        }
        let latencies = [
            ("Token latency", &equal.token_latency),
            ("Time to first token", &equal.first_token),
        ];
        let latency = (latencies.into_iter())
            .find_map(|(name, waterfall)| of_latency(name, waterfall.as_ref()?, speed.outcome));
        let load = self.causes.iter().find(|part| part.kind == Kind::Load);
        let load = load.map(|load| format!("{} with the load's {}", self.head(), load.op));
        sentences.extend(latency.or(load));
        sentences.join(". ") + "."
    }

    fn of_speed(&self, equal: &EqualLoad) -> String {
        let speed = &equal.speed;
        let (Some(change), Some(noise), Some(expected), Some(observed)) =
            (speed.change, speed.noise, speed.expected, speed.observed)
        else {
            let share = match speed.judged_share * 100.0 {
                0.0 => "none".into(),
                ..1.0 => "under 1%".into(),
                share => format!("only {share:.0}%"),
            };
            return format!(
                "The loads overlap too little to compare speed: {share} of the current time is in \
                 steps like the base's"
            );
        };
        let (subject, within) = match &equal.phases[..] {
            [only] if only.phase == Some(Phase::None) => ("token".into(), String::new()),
            [_] => (self.step(), String::new()),
            _ => ("step".into(), format!(" in {}s", self.step())),
        };
        let subject = format!("At equal load, time per {subject}");
        let [before, after] = [expected, observed].map(seconds);
        let (size, noise) = (percent(change.abs()), percent(noise));
        let verb = if change > 0.0 { "rose" } else { "fell" };
        match speed.outcome {
            Outcome::Slower | Outcome::Faster => {
                let reason = self.reason_at_equal_load(equal, &within);
                format!("{subject} {verb} {size} ({before} to {after}){reason}")
            }
            Outcome::Unclear => format!(
                "{subject} {verb} {size} ({before} to {after}), which is not certain, since noise \
                 in these steps can reach {noise}"
            ),
            _ => {
                let head = match before == after {
                    true => format!("{subject} is unchanged at {after}"),
                    false => format!("{subject} is within noise ({before} to {after}, ±{noise})"),
                };
                // A kernel that slowed may only have eaten idle time.
                let mut kernels = self.causes.iter().filter(|_| self.clock == Clock::Device);
                match kernels.find(|part| part.kind != Kind::Load) {
                    Some(part) => format!("{head}, but{within} {}", self.beyond_load(part)),
                    None => head,
                }
            }
        }
    }

    /// What follows the change in speed. `within` names the steps that the ops are from.
    fn reason_at_equal_load(&self, equal: &EqualLoad, within: &str) -> String {
        let shift = &equal.shift;
        if self.parts.is_empty() {
            return String::new();
        }
        let is_most = |seconds: f64| seconds / shift.of_speed > 0.5;
        // A part that is most of a step is most of any slowdown, so the others must not share it.
        let stands_out = |part: &Part| {
            let (own, others) = (part.before + part.load, shift.base + shift.of_load);
            let (others, of_others) = (others - own, shift.of_speed - part.beyond_load());
            others < LEAST_REST * own || (of_others / others) / (part.beyond_load() / own) < 0.5
        };
        let is_most_alone = |part: &&Part| {
            part.kind != Kind::Load && part.is_significant() && is_most(part.beyond_load())
        };
        // Beside kernels, a module's time on the host is only that of launching them.
        let on_clock =
            |part: &&Part| matches!(part.kind, Kind::Op(_, clock) if clock == self.clock);
        let modules = || self.modules.iter().filter(on_clock);
        let is_in_modules = is_most(modules().map(Part::beyond_load).sum());
        let ops = self.causes.iter().chain(&self.improvements);
        let mut large = (modules().filter(|_| is_in_modules).chain(ops)).filter(is_most_alone);
        let has_large = large.clone().next().is_some();
        if let Some(part) = large.find(|part| stands_out(part)) {
            return format!(" because{within} {}", self.beyond_load(part));
        }

        let [least, most] = [shift.of_load.min(0.0), shift.of_load.max(0.0)];
        let unattributed = self.unexplained - self.unexplained.max(least).min(most);
        let reason = match is_most(unattributed) {
            true => ", mostly in the time that was not attributed to any part",
            false if has_large && shift.is_same_load() => ", in all its parts alike",
            false => ", and no one op explains most of that",
        };
        reason.into()
    }

    fn beyond_load(&self, part: &Part) -> String {
        self.clause(&Part {
            change: part.beyond_load(),
            // The calls were measured at their own loads, so they may tell another story.
            calls: part
                .calls
                .filter(|_| (part.load / part.change).abs() < NOTABLE),
            ..part.clone()
        })
    }
}

/// A sentence on a latency that something other than speed has moved.
fn of_latency(name: &str, waterfall: &Waterfall, speed: Outcome) -> Option<String> {
    let rise = waterfall.after - waterfall.before;
    let others = (waterfall.parts.iter()).filter(|part| part.factor != Factor::Speed);
    let largest = others.max_by(|a, b| (a.seconds * rise).total_cmp(&(b.seconds * rise)))?;
    if rise.abs().min(largest.seconds * rise.signum()) < NOTABLE * waterfall.before {
        return None;
    }
    let verb = if rise > 0.0 { "rose" } else { "fell" };
    let [before, after] = [waterfall.before, waterfall.after].map(seconds);
    let size = percent(waterfall.change().abs());
    let (head, clause) = (
        format!("{name} {verb} {size} ({before} to {after})"),
        largest.clause(),
    );

    let factor = largest.factor;
    let is_alike = |other: Factor| other == factor || other.is_load() && factor.is_load();
    let partly = if waterfall.seconds_of(is_alike) / rise < 0.8 {
        " partly"
    } else {
        ""
    };
    let has_moved_along = (largest.measure).is_none_or(|[old, new]| (new - old) * rise > 0.0);
    Some(match factor {
        Factor::Rest => format!("{head},{partly} for no cause that was measured"),
        _ if factor.is_load() && !has_moved_along => format!("{head}, although {clause}"),
        // Without a speed, the load is only known to have come with the change.
        _ if factor.is_load() && speed == Outcome::Unknown => {
            format!("{head} with the load: {clause}")
        }
        _ if factor.is_load() => format!("{head}{partly} because of load: {clause}"),
        _ => format!("{head}{partly} because {clause}"),
    })
}
