//! Steps and their time in narrow classes that are the same across a fleet, so that a rule can
//! compare two replicas or two versions at equal load.

use std::time::SystemTime;

use inferometer_model::costs::{CONTEXT_BLOCK, LoadClass, Run, bounds};
use inferometer_model::{Name, Phase, Reading, catalogue};

/// Each has two series.
const MAX_CLASSES: usize = 140;
/// A class makes room for another only after this many seconds without steps, so that series last.
const IDLE: f64 = 900.0;
const CONTEXTS_PER_DOUBLING: u32 = 4;

#[derive(Default)]
pub struct LoadClasses {
    /// Sorted. They are apart from their classes, so that a search touches little memory.
    keys: Vec<Key>,
    classes: Vec<Class>,
    /// Set when a step has found no room.
    is_full: bool,
    /// The seconds that have been let pass.
    clock: f64,
}

/// A load class and its most blocks of context, as one number that sorts as they do.
type Key = u64;

struct Class {
    load: LoadClass,
    since: SystemTime,
    steps: u64,
    seconds: f64,
    /// The time of its last step, by the clock of its table.
    used: f64,
}

impl LoadClasses {
    /// Mixed steps differ in too many ways to be compared by class, and are left out. So are the
    /// steps that tracing may have slowed.
    pub fn add(&mut self, run: &Run, now: SystemTime) {
        let class = run.class();
        if class.phase == Phase::Mixed || run.is_sampled() {
            return;
        }
        let blocks = bounds(run.context_blocks().max(1), CONTEXTS_PER_DOUBLING).1;
        let key = Key::from(class.key()) << u32::BITS | Key::from(blocks);
        if let Some(at) = self.find_or_add(key, class, now) {
            let class = &mut self.classes[at];
            class.steps += u64::from(run.steps());
            class.seconds += run.total_seconds();
            class.used = self.clock;
        }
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
            used: self.clock,
        };
        self.classes.insert(at, new);
        self.keys.insert(at, key);
        Some(at)
    }

    /// Lets time pass. If steps have found no room, the idle classes go.
    pub fn advance(&mut self, seconds: f64) {
        self.clock += seconds;
        let is_idle = |class: &Class| self.clock - class.used >= IDLE;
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
