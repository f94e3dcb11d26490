//! A change in latency as bars that run from the load to the ops, and sum to the change.

use inferometer_analysis::judge::{Baseline, Incident};
use inferometer_analysis::latency::{Contribution, Factor, Waterfall};
use serde::Serialize;

use crate::store::history::Span;

/// A factor gets a bar if it is this share of the latency, and an op if it is this share of the
/// time that steps lost.
const LEAST_OF_LATENCY: f64 = 0.002;
const LEAST_OF_SLOWDOWN: f64 = 0.1;

#[derive(Serialize)]
pub(super) struct Bars {
    title: &'static str,
    before: f64,
    after: f64,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    name: String,
    kind: Kind,
    seconds: f64,
    /// The factor's own measure, before and after.
    measure: Option<[String; 2]>,
}

/// In the order of the bars.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Load,
    Waste,
    Other,
    Speed,
    Op,
}

pub(super) fn of_incident(incident: &Incident) -> Vec<Bars> {
    let mut shares = incident.shares_of_ops();
    shares.retain(|(_, share)| share.abs() >= LEAST_OF_SLOWDOWN);
    let ops = Vec::from_iter(
        shares
            .into_iter()
            .map(|(op, share)| (op.to_string(), share)),
    );
    both(
        [&incident.token_latency, &incident.time_to_first_token],
        &ops,
    )
}

pub(super) fn of_span(compared: Option<(&Baseline, &Span)>) -> Vec<Bars> {
    let waterfalls = compared.map(|(baseline, span)| baseline.waterfalls(&span.judged));
    both(waterfalls.unwrap_or_default().each_ref(), &[])
}

fn both([tokens, first]: [&Option<Waterfall>; 2], ops: &[(String, f64)]) -> Vec<Bars> {
    let tokens = tokens.iter().map(|of| bars("Token latency", of, ops));
    let first = first.iter().map(|of| bars("Time to first token", of, &[]));
    tokens.chain(first).collect()
}

/// `ops` split the change in speed, by their shares of it.
fn bars(title: &'static str, waterfall: &Waterfall, ops: &[(String, f64)]) -> Bars {
    let is_visible = |seconds: f64| seconds.abs() >= LEAST_OF_LATENCY * waterfall.before;
    let parts = waterfall
        .parts
        .iter()
        .filter(|part| part.factor != Factor::Rest);
    let mut bars = Vec::from_iter(parts.map(Bar::from));
    if let Some(speed) = bars
        .iter_mut()
        .find(|bar| bar.kind == Kind::Speed && !ops.is_empty())
    {
        let ops = Vec::from_iter(ops.iter().map(|(op, share)| Bar {
            name: op.clone(),
            kind: Kind::Op,
            seconds: share * speed.seconds,
            measure: None,
        }));
        speed.seconds -= ops.iter().map(|op| op.seconds).sum::<f64>();
        speed.name = "speed of the other ops".into();
        bars.extend(ops);
    }
    bars.retain(|bar| is_visible(bar.seconds));
    let shown: f64 = bars.iter().map(|bar| bar.seconds).sum();
    let rest = Contribution {
        factor: Factor::Rest,
        seconds: waterfall.after - waterfall.before - shown,
        measure: None,
    };
    bars.push(Bar::from(&rest));
    bars.sort_by_key(|bar| bar.kind);
    Bars {
        title,
        before: waterfall.before,
        after: waterfall.after,
        bars,
    }
}

impl From<&Contribution> for Bar {
    fn from(part: &Contribution) -> Self {
        let factor = part.factor;
        Self {
            name: factor.noun().into(),
            kind: match factor {
                Factor::Speed => Kind::Speed,
                _ if factor.is_load() => Kind::Load,
                _ if factor.is_waste() => Kind::Waste,
                _ => Kind::Other,
            },
            seconds: part.seconds,
            measure: part.measure.map(|both| both.map(|of| factor.measure(of))),
        }
    }
}
