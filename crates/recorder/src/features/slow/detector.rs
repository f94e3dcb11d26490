//! Detects a step that is far slower than the earlier steps of its kind.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use inferometer_model::{BatchClass, Phase, StepShape, slow_step::Rate};

use super::SlowSteps;
use crate::core::clock;

/// The first steps of each kind only set its usual time, and are never slow.
const WARM_UP: u64 = 20;

/// For each phase, so that long prompts cannot use up the room of decode steps.
const RATE: Rate = Rate {
    burst: 3,
    interval: Duration::from_secs(10),
};

/// How many powers of two are told apart in each dimension of a shape.
const DOUBLINGS: usize = 16;
/// Attention over fewer tokens than this costs next to nothing.
const SHORT_CONTEXT: u32 = 512;
const CLASSES: usize = BatchClass::ALL.len() + DOUBLINGS.pow(3);

/// Steps that should take about the same time. With a shape, their tokens and each of their two
/// contexts are within a factor of two. Without one, they have the same class of batch size.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    phase: Phase,
    class: usize,
}

impl Kind {
    pub(super) fn of(phase: Phase, batch_size: u32, shape: Option<StepShape>) -> Self {
        let Some(shape) = shape else {
            let class = BatchClass::of(batch_size) as usize;
            return Self { phase, class };
        };
        let sizes = [
            shape.positions() / 2,
            shape.prefill_context / SHORT_CONTEXT,
            shape.decode_context / SHORT_CONTEXT,
        ];
        let doublings = sizes.map(|size| (u32::BITS - size.leading_zeros()) as usize);
        let cell = (doublings.iter()).fold(0, |cell, n| cell * DOUBLINGS + n.min(&(DOUBLINGS - 1)));
        let class = BatchClass::ALL.len() + cell;
        Self { phase, class }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Ordinary,
    Slow { usual_nanos: u64 },
    SlowTooOften,
}

/// Threads share it without waiting. Two steps that end at once may be learnt as one.
pub(super) struct Detector {
    factor_bits: AtomicU64,
    floor_nanos: AtomicU64,
    /// The usual nanoseconds, above a byte that counts the steps of the warm-up.
    histories: Box<[AtomicU64]>,
    /// The state of each phase's rate limit.
    debts: [AtomicU64; Phase::ALL.len()],
}

impl Detector {
    pub(super) fn new(settings: SlowSteps) -> Self {
        Self {
            factor_bits: settings.factor.to_bits().into(),
            floor_nanos: clock::nanos(settings.floor).into(),
            histories: (0..Phase::ALL.len() * CLASSES).map(|_| 0.into()).collect(),
            debts: Default::default(),
        }
    }

    pub(super) fn set(&self, settings: SlowSteps) {
        self.factor_bits.store(settings.factor.to_bits(), Relaxed);
        (self.floor_nanos).store(clock::nanos(settings.floor), Relaxed);
    }

    /// Checks a step, and updates the usual time. `now` is called only for a slow step.
    pub(super) fn step(
        &self,
        Kind { phase, class }: Kind,
        nanos: u64,
        now: impl FnOnce() -> Duration,
    ) -> Verdict {
        let history = &self.histories[phase as usize * CLASSES + class];
        let before = history.load(Relaxed);
        let (usual_nanos, seen) = (before >> 8, before & 0xff);
        let learnt = learn(usual_nanos, seen, nanos);
        history.store(learnt << 8 | (seen + 1).min(WARM_UP), Relaxed);

        let factor = f64::from_bits(self.factor_bits.load(Relaxed));
        if seen < WARM_UP
            || nanos < self.floor_nanos.load(Relaxed)
            || (nanos as f64) < usual_nanos as f64 * factor
        {
            return Verdict::Ordinary;
        }
        let now = now();
        match self.debts[phase as usize].fetch_update(Relaxed, Relaxed, |d| RATE.admit(d, now)) {
            Ok(_) => Verdict::Slow { usual_nanos },
            Err(_) => Verdict::SlowTooOften,
        }
    }
}

/// A moving mean in which a step counts as at most twice the usual. So one stall hardly moves it,
/// and a lasting slowdown is caught up with at 6% a step. The warm-up forgets faster, because first
/// steps compile kernels and fill caches.
fn learn(usual: u64, seen: u64, nanos: u64) -> u64 {
    if seen == 0 || usual == 0 {
        return nanos;
    }
    let weight = if seen < WARM_UP { 3 } else { 16 };
    (usual * (weight - 1) + nanos.min(2 * usual)).div_ceil(weight)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;
    const DECODE: Kind = Kind {
        phase: Phase::Decode,
        class: BatchClass::One as usize,
    };

    fn warm(settings: SlowSteps, millis: u64) -> Detector {
        let detector = Detector::new(settings);
        for _ in 0..20 {
            assert_eq!(at(&detector, DECODE, millis, 0), Verdict::Ordinary);
        }
        detector
    }

    fn at(detector: &Detector, kind: Kind, millis: u64, second: u64) -> Verdict {
        detector.step(kind, millis * MS, || Duration::from_secs(second))
    }

    #[test]
    fn a_step_is_slow_from_the_factor_and_the_floor_on() {
        let verdict = |settings, usual, millis| at(&warm(settings, usual), DECODE, millis, 0);
        let slow = |millis| Verdict::Slow {
            usual_nanos: millis * MS,
        };
        let default = SlowSteps::default();
        assert_eq!(verdict(default, 20, 59), Verdict::Ordinary);
        assert_eq!(verdict(default, 20, 60), slow(20));
        assert_eq!(verdict(default, 1, 9), Verdict::Ordinary);
        assert_eq!(verdict(default, 1, 10), slow(1));
        assert_eq!(verdict(default.with_factor(1.5), 20, 30), slow(20));
        assert_eq!(verdict(default.with_floor(Duration::ZERO), 1, 3), slow(1));
    }

    #[test]
    fn the_warm_up_flags_nothing_and_forgets_a_first_step_of_seconds() {
        let detector = Detector::new(SlowSteps::default());
        for millis in [5000].into_iter().chain([20; 18]).chain([400]) {
            assert_eq!(at(&detector, DECODE, millis, 0), Verdict::Ordinary);
        }
        assert!(matches!(
            at(&detector, DECODE, 100, 0),
            Verdict::Slow { .. }
        ));
    }

    #[test]
    fn each_phase_and_batch_class_has_its_own_usual() {
        let detector = warm(SlowSteps::default(), 20);
        for kind in [
            Kind::of(Phase::Prefill, 1, None),
            Kind::of(Phase::Decode, 64, None),
        ] {
            assert!((0..50).all(|_| at(&detector, kind, 400, 0) == Verdict::Ordinary));
        }
        assert!(matches!(
            at(&detector, DECODE, 400, 0),
            Verdict::Slow { .. }
        ));
    }

    #[test]
    fn a_long_prefill_or_context_among_short_ones_is_not_slow_and_a_stalled_short_one_is() {
        let prefill = |tokens, context| StepShape::default().with_prefill(1, tokens, context);
        let decode = |context| StepShape::default().with_decode(1, context);
        let kind = |shape: StepShape| Kind::of(shape.phase(), 1, Some(shape));
        for (short, long) in [
            (prefill(40, 0), prefill(2000, 0)),
            (prefill(40, 0), prefill(40, 60_000)),
            (decode(100), decode(100_000)),
        ] {
            let detector = Detector::new(SlowSteps::default());
            for round in 0..1000 {
                let (shape, millis) = if round % 30 == 29 {
                    (long, 900)
                } else {
                    (short, 20)
                };
                assert_eq!(at(&detector, kind(shape), millis, 0), Verdict::Ordinary);
            }
            let stalled = at(&detector, kind(short), 900, 0);
            assert_eq!(
                stalled,
                Verdict::Slow {
                    usual_nanos: 20 * MS
                }
            );
        }
    }

    #[test]
    fn one_stall_does_not_hide_the_next_and_a_lasting_slowdown_becomes_usual() {
        let detector = warm(SlowSteps::default(), 20);
        at(&detector, DECODE, 60_000, 0);
        assert!(matches!(at(&detector, DECODE, 70, 0), Verdict::Slow { .. }));

        let detector = warm(SlowSteps::default(), 20);
        let flagged = (0..1000).filter(|_| at(&detector, DECODE, 200, 0) != Verdict::Ordinary);
        // 1.0625^20 is the first power above 10 / 3.
        assert_eq!(Vec::from_iter(flagged), Vec::from_iter(0..20));
    }

    #[test]
    fn three_pass_at_once_and_then_one_in_ten_seconds() {
        let detector = warm(SlowSteps::default(), 20);
        let is_held = [0, 0, 0, 9, 10, 11]
            .map(|second| at(&detector, DECODE, 900, second) == Verdict::SlowTooOften);
        assert_eq!(is_held, [false, false, false, true, false, true]);
    }
}
