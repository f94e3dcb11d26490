//! Steps and their time in narrow classes that are the same across a fleet, so that a rule can
//! compare two replicas or two versions at equal load.

use std::time::SystemTime;

use inferometer_model::costs::{LoadClass, bounds};
use inferometer_model::{Name, Phase, Reading, TimedStep, catalogue};

/// Each has two series.
const MAX_CLASSES: usize = 140;
/// A class makes room for another only after this many seconds without steps, so that series last.
const IDLE: f64 = 900.0;
/// Contexts are counted in blocks of this many tokens, with so many classes to a doubling.
const CONTEXT_BLOCK: u32 = 1024;
const CONTEXTS_PER_DOUBLING: u32 = 4;

#[derive(Default)]
pub struct LoadClasses {
    /// Sorted. They are apart from their classes, so that a search touches little memory.
    keys: Vec<Key>,
    classes: Vec<Class>,
    /// The place of the last step's class, which is mostly that of the next.
    last: usize,
    /// Set when a step has found no room.
    is_full: bool,
}

/// A load class and its most blocks of context, as one number that sorts as they do.
type Key = u64;

struct Class {
    load: LoadClass,
    since: SystemTime,
    steps: u64,
    seconds: f64,
    idle_seconds: f32,
}

impl LoadClasses {
    /// Mixed steps differ in too many ways to be compared by class, and are left out. So are the
    /// steps that tracing may have slowed.
    #[inline]
    pub fn add(&mut self, step: &TimedStep, now: SystemTime) {
        let (shape, class) = (&step.shape, LoadClass::of(&step.shape));
        if class.phase == Phase::Mixed || step.is_sampled {
            return;
        }
        let blocks = (shape.decode_context.max(shape.prefill_context)).div_ceil(CONTEXT_BLOCK);
        let blocks = bounds(blocks.max(1), CONTEXTS_PER_DOUBLING).1;
        let key = Key::from(class.key()) << u32::BITS | Key::from(blocks);
        if self.keys.get(self.last) != Some(&key) {
            match self.find_or_add(key, class, now) {
                Some(at) => self.last = at,
                None => return,
            }
        }
        let class = &mut self.classes[self.last];
        class.steps += 1;
        class.seconds += step.duration.as_secs_f64();
        class.idle_seconds = 0.0;
    }

    fn find_or_add(&mut self, key: Key, load: LoadClass, now: SystemTime) -> Option<usize> {
        let at = match self.keys.binary_search(&key) {
            Ok(at) => return Some(at),
            Err(at) => at,
        };
        self.is_full = self.classes.len() == MAX_CLASSES;
        if self.is_full {
            return None;
        }
        self.classes.reserve_exact(1);
        let new = Class {
            load,
            since: now,
            steps: 0,
            seconds: 0.0,
            idle_seconds: 0.0,
        };
        self.classes.insert(at, new);
        self.keys.insert(at, key);
        Some(at)
    }

    /// Lets time pass. If steps have found no room, the idle classes go.
    pub fn advance(&mut self, seconds: f64) {
        for class in &mut self.classes {
            class.idle_seconds += seconds as f32;
        }
        let is_idle = |class: &Class| f64::from(class.idle_seconds) >= IDLE;
        if std::mem::take(&mut self.is_full) && self.classes.iter().any(is_idle) {
            let all = self.keys.drain(..).zip(self.classes.drain(..));
            let used = all.filter(|(_, class)| !is_idle(class));
            (self.keys, self.classes) = used.unzip();
        }
    }

    pub fn readings(&self, hardware: Option<&Name>) -> impl Iterator<Item = Reading> {
        (self.keys.iter().zip(&self.classes)).flat_map(move |(&key, class)| {
            let (load, blocks) = (class.load, key as u32);
            let (fewest, _) = bounds(blocks, CONTEXTS_PER_DOUBLING);
            let block = u64::from(CONTEXT_BLOCK);
            let least = u64::from(fewest - 1) * block + u64::from(fewest > 1);
            let tokens = match bounds(load.tokens, LoadClass::PER_DOUBLING) {
                (lowest, highest) if lowest == highest => lowest.to_string(),
                (lowest, highest) => format!("{lowest}-{highest}"),
            };
            let mut steps = Reading::new(
                &catalogue::LOAD_CLASS_STEPS,
                class.since,
                class.steps as f64,
            )
            .with("phase", load.phase.as_str())
            .with("tokens", tokens)
            .with("context", format!("{least}-{}", u64::from(blocks) * block));
            steps
                .labels
                .extend(hardware.map(|hardware| ("hardware", hardware.to_string())));
            let mut time = steps.clone();
            (time.metric, time.value) = (&catalogue::LOAD_CLASS_TIME, class.seconds);
            [steps, time]
        })
    }
}
