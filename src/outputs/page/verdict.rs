//! The sentence with which the page opens.

use inferometer_analysis::judge::{Judge, Judged, Kind};
use serde::Serialize;

use super::Intake;
use super::services::{Listed, State};
use crate::store::Store;

/// With less of the recent time judged than this, nothing is said of a service's speed.
const LEAST_JUDGED: f64 = 0.25;

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(super) enum Verdict {
    Incident {
        id: u64,
        kind: Kind,
        text: String,
    },
    /// `change` is that of the recent steps at equal load, and `threshold` the least that counts.
    Healthy {
        change: f64,
        threshold: f64,
    },
    /// Steps are slower, but have not been for long enough.
    Suspect {
        change: f64,
    },
    Learning {
        progress: f64,
    },
    NewLoad,
    NoTraffic,
    /// The service sends nothing that can be judged.
    Unjudged,
    Replay,
}

pub(super) fn of(
    store: &Store,
    shown: &Listed,
    recent: Option<&Judged>,
    intake: Intake,
) -> Verdict {
    if intake.is_replay {
        return Verdict::Replay;
    }
    (store.judging).read(|judges| match judges.get(&shown.identity) {
        Some(judge) => of_judge(judge, shown.state, recent),
        None if shown.state == State::Live => Verdict::Unjudged,
        None => Verdict::NoTraffic,
    })
}

fn of_judge(judge: &Judge, state: State, recent: Option<&Judged>) -> Verdict {
    if let Some(incident) = judge.open_incidents().next() {
        return Verdict::Incident {
            id: incident.id,
            kind: incident.kind,
            text: incident.verdict.clone(),
        };
    }
    if state != State::Live {
        return Verdict::NoTraffic;
    }
    let Some(threshold) = judge.threshold() else {
        let progress = judge.progress();
        return Verdict::Learning { progress };
    };
    let speed = recent.map(Judged::speed).unwrap_or_default();
    match speed
        .ratio()
        .filter(|_| speed.judged_share() > LEAST_JUDGED)
    {
        Some(ratio) if ratio - 1.0 > threshold => Verdict::Suspect {
            change: ratio - 1.0,
        },
        Some(ratio) => Verdict::Healthy {
            change: ratio - 1.0,
            threshold,
        },
        None => Verdict::NewLoad,
    }
}
