//! The judges of all services. A new pod or version starts from what was learnt of its setup.

use std::collections::{BTreeMap, VecDeque};

use indexmap::IndexMap;
use inferometer_model::window::Window;
use inferometer_model::{Identity, Name};

use super::{Baseline, Incident, Judge, Judged, Setup};

/// The most setups whose baselines are kept after their services have gone.
const MAX_RETIRED: usize = 32;

#[derive(Default)]
pub struct Judges {
    judges: IndexMap<Identity, Box<Judge>, foldhash::fast::RandomState>,
    /// Oldest first.
    retired: VecDeque<(Setup, Baseline)>,
    ended: Vec<Incident>,
}

impl Judges {
    pub fn get(&self, identity: &Identity) -> Option<&Judge> {
        self.judges.get(identity).map(|judge| &**judge)
    }

    pub fn get_or_new(&mut self, identity: &Identity) -> &mut Judge {
        let at = self.judges.get_index_of(identity).unwrap_or_else(|| {
            let judge = Box::new(Judge::new(identity.clone()));
            self.judges.insert_full(identity.clone(), judge).0
        });
        &mut self.judges[at]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Identity, &Judge)> {
        (self.judges.iter()).map(|(identity, judge)| (identity, &**judge))
    }

    /// Ends a service's tick, and returns what was judged in it. `hardware` names the GPUs that it used.
    ///
    /// # Errors
    /// With the service's setup, if no baseline of that is known here. Nothing has happened then:
    /// [`remember`](Self::remember) a stored baseline or an empty one, and call this again.
    pub fn advance(
        &mut self,
        identity: &Identity,
        now: f64,
        window: &Window,
        hardware: Option<&Name>,
    ) -> Result<Option<Judged>, Setup> {
        let mut judge = self.get_or_new(identity);
        if let Some(setup) = judge.new_setup(hardware) {
            let Some(baseline) = self.best_baseline(&setup).cloned() else {
                return Err(setup);
            };
            self.retired.retain(|(other, _)| *other != setup);
            if let Some((setup, baseline)) = self.get_or_new(identity).begin(setup, baseline) {
                self.remember(setup, baseline);
            }
            judge = self.get_or_new(identity);
        }
        let judged = judge.advance(now, window);
        let ended = std::mem::take(&mut judge.ended);
        self.ended.extend(ended);
        Ok(judged)
    }

    /// Removes the judges of the services that have gone, and ends their incidents.
    pub fn retain(&mut self, mut is_there: impl FnMut(&Identity) -> bool) {
        let gone = (self.judges).extract_if(.., |identity, _| !is_there(identity));
        for (_, mut judge) in Vec::from_iter(gone) {
            judge.end_incidents();
            self.ended.append(&mut judge.ended);
            self.ended.extend(judge.stalls.end());
            if let Some(setup) = judge.setup {
                self.remember(setup, judge.learner.into_baseline());
            }
        }
    }

    pub fn open_incidents(&self) -> impl Iterator<Item = &Incident> {
        (self.judges.values()).flat_map(|judge| judge.open_incidents())
    }

    /// The incidents that have ended since the last call.
    pub fn take_ended(&mut self) -> Vec<Incident> {
        std::mem::take(&mut self.ended)
    }

    /// For each setup, the baseline that a newcomer would start from.
    pub fn baselines(&self) -> BTreeMap<&Setup, &Baseline> {
        let mut best = BTreeMap::new();
        for (setup, baseline) in self.all_baselines() {
            let so_far = best.entry(setup).or_insert(baseline);
            *so_far = Baseline::better(so_far, baseline);
        }
        best
    }

    /// What a service is judged by or, if it has gone, what a successor would be.
    pub fn baseline_of(&self, identity: &Identity) -> Option<&Baseline> {
        let own = self.get(identity).and_then(Judge::baseline);
        let labels = Setup::lasting_labels(identity);
        let alike = self.all_baselines().filter(|(of, _)| of.labels == labels);
        let best = || alike.map(|(_, baseline)| baseline).reduce(Baseline::better);
        own.map(|(_, baseline)| baseline).or_else(best)
    }

    fn best_baseline(&self, setup: &Setup) -> Option<&Baseline> {
        (self.all_baselines())
            .filter_map(|(other, baseline)| (other == setup).then_some(baseline))
            .reduce(Baseline::better)
    }

    fn all_baselines(&self) -> impl Iterator<Item = (&Setup, &Baseline)> {
        let live = self.judges.values().filter_map(|judge| judge.baseline());
        live.chain(
            self.retired
                .iter()
                .map(|(setup, baseline)| (setup, baseline)),
        )
    }

    /// Keeps a baseline for the next service with this setup.
    pub fn remember(&mut self, setup: Setup, baseline: Baseline) {
        let is_better = |(other, older): &(Setup, Baseline)| {
            *other == setup && std::ptr::eq(Baseline::better(older, &baseline), older)
        };
        if !self.retired.iter().any(is_better) {
            self.retired.retain(|(other, _)| *other != setup);
            self.retired.push_back((setup, baseline));
        }
        if self.retired.len() > MAX_RETIRED {
            self.retired.pop_front();
        }
    }
}
