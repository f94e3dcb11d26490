//! Finds the times in which tokens or first tokens come later than usual, although steps are not
//! slower: because of load, because of waste, or because time is lost outside steps.

use std::collections::VecDeque;

use inferometer_model::Identity;
use serde::{Deserialize, Serialize};

use super::baseline::Period;
use super::load_verdict::{Verdict, lost_in};
use super::{DAY, Incident, Kind, Signal};
use crate::latency::{Factor, Traffic, Waterfall};

/// An incident is four blocks of half a minute on end.
const BLOCKS: usize = 4;
const TICKS_IN_A_BLOCK: u32 = 3;
/// The blocks that must be known before any is judged, and that make up the usual: one hour.
const LEAST_USUAL: f64 = 4.0;
const MOST_USUAL: f64 = 120.0;
/// A block is not usual if less than this share of its latency would be left at the usual speed.
const LEAST_EXPECTED: f64 = 0.75;

const SIGNALS: [Signal; 2] = [Signal::TokenLatency, Signal::TimeToFirstToken];
/// For each signal, the least rise that load must cause. Waste and lost time count from half of it.
const LEAST_RISE: [f64; 2] = [0.25, 0.5];
/// A first token must also come this many seconds later, in a block with this many requests.
const LEAST_FIRST_TOKEN_RISE: f64 = 0.05;
const LEAST_FIRST_TOKENS: f64 = 3.0;
/// The standard deviations of a block by which a latency must be above the usual.
const Z: f64 = 2.0;

/// The highest latencies are kept for each quarter of a day, for a week.
const PEAK_SECONDS: f64 = DAY / 4.0;
const MOST_PEAKS: usize = 28;
/// Load is no incident up to this many times a peak from an earlier day.
const FAMILIAR_PEAK: f64 = 1.1;

/// The traffic of the last hour or so without incidents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Usual {
    pub(super) traffic: Traffic,
    blocks: f64,
    /// The end of the last of them.
    pub(super) end: f64,
    /// For each signal, the mean square of the logarithm of a block's latency against the usual.
    variances: [f64; 2],
    /// The same for the share of it that waste adds, which load moves far less.
    #[serde(default)]
    waste_variances: [f64; 2],
    /// When each quarter of a day began, and the latencies that lasted two minutes in it.
    peaks: VecDeque<(f64, [f64; 2])>,
}

impl Usual {
    pub(super) fn start_again(&mut self) {
        (self.traffic, self.blocks) = (Traffic::default(), 0.0);
    }

    fn add(&mut self, block: &Block) {
        // Long steps make a slowdown take more blocks to notice than are held back.
        if (block.traffic.expected_share()).is_some_and(|share| share < LEAST_EXPECTED) {
            return;
        }
        self.blocks = (self.blocks + 1.0).min(MOST_USUAL);
        let update = |variance: &mut f64, level: f64| {
            *variance += (level.powi(2).min(1.0) - *variance) / self.blocks;
        };
        for (signal, waterfall) in block.waterfalls.iter().enumerate() {
            let Some(of) = waterfall else { continue };
            update(&mut self.variances[signal], (of.after / of.before).ln());
            let waste = of.waste() / of.before;
            update(&mut self.waste_variances[signal], waste);
        }
        self.traffic *= 1.0 - 1.0 / MOST_USUAL;
        self.traffic += &block.traffic;
        self.end = block.end;
    }

    fn note_peak(&mut self, now: f64, latencies: [f64; 2]) {
        match self.peaks.back_mut() {
            Some((start, peaks)) if now - *start < PEAK_SECONDS => {
                *peaks = [0, 1].map(|signal| peaks[signal].max(latencies[signal]));
            }
            _ => self.peaks.push_back((now, latencies)),
        }
        if self.peaks.len() > MOST_PEAKS {
            self.peaks.pop_front();
        }
    }

    /// Whether the service has had such a latency on an earlier day, as it does at each daily peak.
    fn has_reached(&self, now: f64, signal: usize, latency: f64) -> bool {
        let ages = DAY - PEAK_SECONDS..8.0 * DAY;
        (self.peaks.iter()).any(|(start, peaks)| {
            ages.contains(&(now - start)) && latency <= FAMILIAR_PEAK * peaks[signal]
        })
    }

    pub(super) fn waterfalls(&self, current: &Traffic) -> [Option<Waterfall>; 2] {
        let first = Waterfall::of_first_tokens(&self.traffic, current);
        [
            Waterfall::of_tokens(&self.traffic, current),
            first.filter(|_| current.first_tokens >= LEAST_FIRST_TOKENS),
        ]
    }
}

#[derive(Default)]
struct Block {
    start: f64,
    end: f64,
    ticks: u32,
    traffic: Traffic,
    waterfalls: [Option<Waterfall>; 2],
}

struct Open {
    incident: Incident,
    signal: usize,
    traffic: Traffic,
}

#[derive(Default)]
pub(super) struct LoadDetector {
    unfinished: Block,
    blocks: VecDeque<Block>,
    open: Option<Box<Open>>,
}

impl LoadDetector {
    pub(super) fn incident(&self) -> Option<&Incident> {
        self.open.as_ref().map(|open| &open.incident)
    }

    /// Takes a tick, and returns the incident that it ends, if any.
    pub(super) fn advance(
        &mut self,
        identity: &Identity,
        tick: &Period,
        now: f64,
        usual: &mut Usual,
        are_steps_slower: bool,
    ) -> Option<Incident> {
        let mut block = self.finish_block(tick)?;
        block.waterfalls = usual.waterfalls(&block.traffic);
        if usual.blocks < LEAST_USUAL {
            let ended = self.end(block.start);
            usual.add(&block);
            return ended;
        }
        self.blocks.push_back(block);
        if self.blocks.len() > BLOCKS
            && let Some(oldest) = self.blocks.pop_front()
            && self.open.is_none()
            && !are_steps_slower
        {
            usual.add(&oldest);
        }
        if self.blocks.len() < BLOCKS {
            return None;
        }

        let lasting = [0, 1].map(|signal| self.lasting_latency(signal));
        let found = (0..SIGNALS.len()).find_map(|signal| {
            let kind = self.kind(signal, usual)?;
            let is_routine = kind == Kind::Load && usual.has_reached(now, signal, lasting[signal]);
            // Slower steps make batches grow and queues form, which is no second incident.
            let is_told = are_steps_slower && kind != Kind::Waste;
            (!is_routine && !is_told).then_some((signal, kind))
        });
        if !are_steps_slower {
            usual.note_peak(now, lasting);
        }

        let ended = self.follow(now, usual, found.map(|(_, kind)| kind));
        if let Some((signal, kind)) = found.filter(|_| self.open.is_none() && usual.blocks > 0.0) {
            let start = self.blocks[0].start;
            let mut open = Open {
                incident: Incident::new(identity, kind, SIGNALS[signal], start, now),
                signal,
                traffic: self.blocks.iter().map(|block| &block.traffic).sum(),
            };
            open.explain(usual, now);
            self.open = Some(Box::new(open));
        }
        ended
    }

    pub(super) fn end(&mut self, end: f64) -> Option<Incident> {
        self.blocks.clear();
        Some(self.open.take()?.incident.ended(end))
    }

    fn finish_block(&mut self, tick: &Period) -> Option<Block> {
        let block = &mut self.unfinished;
        if block.ticks == 0 {
            block.start = tick.start;
        }
        (block.end, block.ticks) = (tick.end, block.ticks + 1);
        block.traffic += &tick.traffic;
        (block.ticks == TICKS_IN_A_BLOCK).then(|| std::mem::take(block))
    }

    /// The latency that all the blocks reach.
    fn lasting_latency(&self, signal: usize) -> f64 {
        let each = self.blocks.iter().map(|block| &block.waterfalls[signal]);
        let each = each.map(|waterfall| waterfall.as_ref().map_or(0.0, |of| of.after));
        each.fold(f64::INFINITY, f64::min)
    }

    /// The kind of incident that all the blocks show. Waste comes and goes with load, so it counts as load.
    fn kind(&self, signal: usize, usual: &Usual) -> Option<Kind> {
        let mut kinds = (self.blocks.iter()).map(|block| classify(block, signal, usual, 1.0));
        let first = kinds.next()??;
        let has_risen =
            |block: &Block| (block.waterfalls[signal].as_ref()).is_some_and(|of| of.change() > 0.0);
        kinds.try_fold(first, |so_far, kind| match (so_far, kind?) {
            (a, b) if a == b => Some(a),
            (Kind::Load, Kind::Waste) | (Kind::Waste, Kind::Load) => {
                self.blocks.iter().all(has_risen).then_some(Kind::Load)
            }
            _ => None,
        })
    }

    /// Brings the open incident up to date, and returns it if it has ended.
    fn follow(&mut self, now: f64, usual: &mut Usual, found: Option<Kind>) -> Option<Incident> {
        let open = self.open.as_mut()?;
        let kind = open.incident.kind;
        let shows = |block: &Block| {
            (0..SIGNALS.len()).any(|signal| classify(block, signal, usual, 0.5) == Some(kind))
        };
        let is_replaced = kind == Kind::Load && found.is_some_and(|found| found != kind);
        if is_replaced || !self.blocks.iter().any(shows) {
            return Some(self.open.take()?.incident.ended(self.blocks[0].start));
        }
        let latest = self.blocks.back()?;
        open.incident.updated = now;
        if classify(latest, open.signal, usual, 0.5) == Some(kind) {
            // The verdict is about the last few minutes.
            open.traffic *= 0.9;
            open.traffic += &latest.traffic;
            open.explain(usual, now);
        }
        if now - open.incident.start < DAY {
            return None;
        }
        open.incident.accept();
        usual.start_again();
        self.end(now)
    }
}

/// What has raised a block's latency, if it rose by `strictness` times the least that counts.
fn classify(block: &Block, signal: usize, usual: &Usual, strictness: f64) -> Option<Kind> {
    let waterfall = block.waterfalls[signal].as_ref()?;
    let is_first_token = SIGNALS[signal] == Signal::TimeToFirstToken;
    let least = |share: f64, variances: [f64; 2]| {
        let noise = (Z * variances[signal].sqrt()).exp_m1();
        let seconds = waterfall.before * share.max(noise);
        strictness * seconds.max(LEAST_FIRST_TOKEN_RISE * f64::from(is_first_token))
    };
    // The speed of decoding has a detector of its own, in which a slower prefill can be too small.
    let speed = waterfall.seconds_of(|factor| factor == Factor::Speed);
    let rise = waterfall.after - waterfall.before - speed * f64::from(!is_first_token);
    let lost = waterfall.seconds_of(|factor| factor == lost_in(SIGNALS[signal]));
    let waste = waterfall.waste();
    let little = LEAST_RISE[signal] / 2.0;
    if rise.min(lost) >= least(little, usual.variances) && lost >= 0.5 * rise {
        Some(Kind::Slower)
    } else if waste >= least(little, usual.waste_variances).max(0.3 * rise) {
        // It counts even where a fall in load hides it, or it would become the usual.
        Some(Kind::Waste)
    } else {
        let load = waterfall.seconds_of(Factor::is_load);
        let is_load = load >= 0.5 * rise || is_busier(block);
        (rise >= least(LEAST_RISE[signal], usual.variances) && is_load).then_some(Kind::Load)
    }
}

/// Whether load has slowed the steps, which a first token waits for too.
fn is_busier(block: &Block) -> bool {
    let tokens = block.waterfalls[0].as_ref();
    tokens.is_some_and(|of| of.seconds_of(Factor::is_load) > 0.1 * of.before)
}

impl Open {
    fn explain(&mut self, usual: &Usual, now: f64) {
        let [tokens, first_tokens] = usual.waterfalls(&self.traffic);
        let Some(waterfall) = [&tokens, &first_tokens][self.signal] else {
            return;
        };
        let (incident, traffic) = (&mut self.incident, &self.traffic);
        if let Some(verdict) = Verdict::of(incident, waterfall, tokens.as_ref(), traffic) {
            (incident.change, incident.cause) = (Some(verdict.change), Some(verdict.cause.into()));
            incident.verdict = verdict.sentence;
            incident.keep_windows(usual, traffic, now);
        }
    }
}
