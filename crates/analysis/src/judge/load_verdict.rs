//! The verdict on an incident of load, of waste, or of time that is lost where steps do not show it.

use super::print::longer;
use super::{Incident, Kind, Signal};
use crate::latency::{Contribution, Factor, Traffic, Waterfall};
use crate::report::table::{percent, seconds};

/// A factor is worth naming if it makes up this share of the change.
const TELLING: f64 = 0.2;

pub(super) struct Verdict {
    pub(super) change: f64,
    pub(super) cause: String,
    pub(super) sentence: String,
}

/// The factor that makes the same work take longer.
pub(super) fn lost_in(signal: Signal) -> Factor {
    match signal {
        Signal::TimeToFirstToken => Factor::Speed,
        _ => Factor::OutsideSteps,
    }
}

impl Verdict {
    /// `waterfall` is that of the incident's signal, and `tokens` that of token latency.
    pub(super) fn of(
        incident: &Incident,
        waterfall: &Waterfall,
        tokens: Option<&Waterfall>,
        traffic: &Traffic,
    ) -> Option<Self> {
        let subject = match incident.signal {
            Signal::TimeToFirstToken => "First tokens",
            _ => "Tokens",
        };
        if incident.kind == Kind::Waste {
            return Self::of_waste(subject, waterfall);
        }
        let (cause, reason) = match (incident.kind, lost_in(incident.signal)) {
            (Kind::Load, _) => {
                let (main, clauses) = load_clauses(waterfall, tokens)?;
                (
                    main.label(),
                    format!("of load: {clauses}{}", speed_remark(traffic)),
                )
            }
            (_, Factor::Speed) => (
                "prefill".into(),
                "prefill is slower at the same load".into(),
            ),
            (_, lost) => (
                lost.label(),
                waterfall.largest(|factor| factor == lost)?.clause(),
            ),
        };
        let [before, after] = [waterfall.before, waterfall.after].map(seconds);
        let longer = longer(waterfall.change());
        Some(Self {
            change: waterfall.change(),
            cause,
            sentence: format!(
                "{subject} take {longer} usual ({before} to {after}) because {reason}."
            ),
        })
    }

    /// Waste is sized by what it adds, since the load may have risen or fallen beside it.
    fn of_waste(subject: &str, waterfall: &Waterfall) -> Option<Self> {
        let main = waterfall.largest(Factor::is_waste)?;
        let waste = waterfall.waste();
        let change = waste / waterfall.before;
        let [waste, usual] = [waste, waterfall.before].map(seconds);
        let (share, clause) = (percent(change), main.clause());
        Some(Self {
            change,
            cause: main.factor.label(),
            sentence: format!(
                "{subject} lose {waste} to waste ({share} of their usual {usual}) because {clause}."
            ),
        })
    }
}

/// The main factor of a rise in load, and the clauses for it and for a second one that tells.
fn load_clauses(waterfall: &Waterfall, tokens: Option<&Waterfall>) -> Option<(Factor, String)> {
    let is_telling =
        |of: &&Contribution| of.seconds > TELLING * (waterfall.after - waterfall.before);
    let largest = waterfall.largest(Factor::is_load);
    // Where the first token's own factors explain little, the steps that it waits for tell more.
    let of_steps = tokens.and_then(|tokens| tokens.largest(Factor::is_load));
    let main = largest.filter(is_telling).or(of_steps).or(largest)?;
    let second = waterfall.largest(|factor| factor.is_load() && factor != main.factor);
    let clauses = [Some(main), second.filter(is_telling)]
        .into_iter()
        .flatten();
    let clauses = Vec::from_iter(clauses.map(Contribution::clause));
    Some((main.factor, clauses.join(", and ")))
}

fn speed_remark(traffic: &Traffic) -> &'static str {
    match (traffic.judged_share(), traffic.expected_share()) {
        // A slowdown has an incident of its own.
        (_, Some(..0.95)) => "",
        (0.5.., _) => "; at the same load, no slowdown is seen",
        _ => "; this load is new, so its speed is learnt and not judged",
    }
}
