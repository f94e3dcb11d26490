//! Gives each set of labels a small id, by which the hot path finds its cell.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex, MutexGuard, atomic::Ordering::Relaxed};

use inferometer_model::{
    BatchClass, Clock, Counter, Device, DropReason, Event, EventType, Gauge, Gpu, Grid, Histogram,
    Latency, Layout, Name, OpKey, Phase, Route, SchedulerCount, ShapeField, TokenType,
};

use super::gauge::{self, MemoryLevel};
use crate::os::{self, fork};

/// Every id is below this.
pub(crate) const MAX_IDS: usize = 16_384;

/// Past this many ids, new names fold into the overflow name, which has the rest to itself.
const MAX_NAMED: usize = 15_000;

/// What the cells of one id count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Series {
    /// The key's phase is a placeholder: each phase has a cell of its own.
    Op(OpKey, Route),
    Step(BatchClass),
    Latency(Latency),
    Counter(Counter),
    PerPhase(PerPhase),
}

/// A counter that has the phase of its cell as a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PerPhase {
    ShapedSteps,
    Shape(ShapeField),
    SampledModuleSteps,
    WorkerSteps,
    WorkerStepNanos,
}

impl PerPhase {
    const PLAIN: [Self; 4] = [
        Self::ShapedSteps,
        Self::SampledModuleSteps,
        Self::WorkerSteps,
        Self::WorkerStepNanos,
    ];

    fn key(self, phase: Phase) -> Counter {
        match self {
            Self::ShapedSteps => Counter::ShapedSteps(phase),
            Self::Shape(field) => Counter::Shape(phase, field),
            Self::SampledModuleSteps => Counter::SampledSteps(EventType::Module, phase),
            Self::WorkerSteps => Counter::WorkerSteps(phase),
            Self::WorkerStepNanos => Counter::WorkerStepNanos(phase),
        }
    }

    pub(crate) fn slot(self, phase: Phase) -> Slot {
        let offset = match self {
            Self::ShapedSteps => 0,
            Self::SampledModuleSteps => 1,
            Self::WorkerSteps => 2,
            Self::WorkerStepNanos => 3,
            Self::Shape(field) => Self::PLAIN.len() as u16 + field as u16,
        };
        let id = Id(Id::PER_PHASE + offset);
        Slot { id, phase }
    }
}

impl Series {
    pub(crate) fn layout(&self) -> Option<Layout> {
        match self {
            Self::Op(..) => Some(Layout::Op),
            Self::Step(_) => Some(Layout::Step),
            Self::Latency(key) => Some(key.layout()),
            Self::Counter(_) | Self::PerPhase(_) => None,
        }
    }

    /// Where the durations and the amounts go, of any series but an op.
    pub(crate) fn keys(&self, phase: Phase) -> (Option<Latency>, Option<Counter>) {
        match self {
            Self::Op(..) => (None, None),
            Self::Step(class) => (
                Some(Latency::Step(phase, *class)),
                Some(Counter::Sequences(phase)),
            ),
            Self::Latency(key) => (Some(key.clone()), Some(Counter::Tokens(TokenType::Output))),
            Self::Counter(key) => (None, Some(key.clone())),
            Self::PerPhase(counter) => (None, Some(counter.key(phase))),
        }
    }

    /// The series with its name replaced by `__overflow__`. `entirely` drops its GPU and type too.
    fn overflow(&self, entirely: bool) -> Self {
        match self {
            Self::Op(key, route) => {
                let mut key = key.clone();
                key.name = Name::overflow();
                if entirely {
                    (key.event_type, key.device) = (EventType::Unknown, Gpu::None.into());
                    return Self::Op(key, Route::default());
                }
                Self::Op(key, *route)
            }
            Self::Latency(key) => {
                let mut key = key.clone();
                key.fold_into_overflow();
                Self::Latency(key)
            }
            Self::Step(_) | Self::Counter(_) | Self::PerPhase(_) => self.clone(),
        }
    }
}

/// A registered series. Entries live as long as the process, as the handles to them may.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) series: Series,
    /// Built under the registry's lock, so that no fork finds it half done.
    pub(crate) grid: Option<&'static Grid>,
    pub(crate) memory: Option<&'static MemoryLevel>,
}

/// The number of an [`Entry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(pub(crate) u16);

pub(crate) const STANDARD_STAGES: [&str; 5] = [
    "tokenization",
    "forward",
    "sampling",
    "constraints",
    "detokenization",
];

/// The ids that every process has, in the order of [`Registry::new`].
impl Id {
    pub(crate) const INTER_TOKEN: Self = Self(0);
    pub(crate) const INPUT_TOKENS: Self = Self(1);
    pub(crate) const INPUT_LENGTH: Self = Self(2);
    pub(crate) const OUTPUT_LENGTH: Self = Self(3);
    const STAGES: u16 = 4;
    const STEPS: u16 = Self::STAGES + STANDARD_STAGES.len() as u16;
    const DROPS: u16 = Self::STEPS + BatchClass::ALL.len() as u16;
    const SCHEDULER: u16 = Self::DROPS + DropReason::ALL.len() as u16;
    const PER_PHASE: u16 = Self::SCHEDULER + SchedulerCount::ALL.len() as u16;

    pub(crate) const fn standard_stage(index: u16) -> Self {
        Self(Self::STAGES + index)
    }

    pub(crate) const fn step(class: BatchClass) -> Self {
        Self(Self::STEPS + class as u16)
    }

    pub(crate) fn is_step(self) -> bool {
        (Self::STEPS..Self::DROPS).contains(&self.0)
    }

    pub(crate) const fn dropped(reason: DropReason) -> Self {
        Self(Self::DROPS + reason as u16)
    }

    pub(crate) const fn scheduler(count: SchedulerCount) -> Self {
        Self(Self::SCHEDULER + count as u16)
    }
}

/// An id in a phase: the place of one cell in a thread's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) id: Id,
    pub(crate) phase: Phase,
}

impl From<Id> for Slot {
    #[inline]
    fn from(id: Id) -> Self {
        Self {
            id,
            phase: Phase::None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    entries: Vec<&'static Entry>,
    ids: HashMap<&'static Series, Id, foldhash::fast::RandomState>,
    memory: BTreeMap<Device, &'static MemoryLevel>,
    /// Series that exist from zero, because `rate()` misses the first rise of a new series.
    declared: Vec<Latency>,
}

pub(crate) fn lock() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::new()));
    AT_FORK.register();
    os::lock(&REGISTRY)
}

/// A forked child keeps its ids, so that handles stay valid, and starts with empty gauges.
pub(crate) static AT_FORK: fork::Handler = fork::Handler::new(|| {
    fork::hold(lock(), |registry| {
        registry.memory_levels().for_each(MemoryLevel::clear);
        gauge::IN_FLIGHT.store(0, Relaxed);
        gauge::clear_scheduler();
    })
});

impl Registry {
    fn new() -> Self {
        let mut registry = Self::default();
        let tokens = [
            Series::Latency(Latency::InterToken),
            Series::Counter(Counter::Tokens(TokenType::Input)),
            Series::Latency(Latency::Length(TokenType::Input)),
            Series::Latency(Latency::Length(TokenType::Output)),
        ];
        let stages = STANDARD_STAGES.map(|name| Series::Latency(Latency::Stage(name.into())));
        let steps = BatchClass::ALL.iter().copied().map(Series::Step);
        let drops = DropReason::ALL
            .iter()
            .map(|&why| Series::Counter(Counter::Dropped(why)));
        let scheduler =
            (SchedulerCount::ALL.iter()).map(|&count| Series::Counter(Counter::Scheduler(count)));
        let shape = ShapeField::ALL.iter().copied().map(PerPhase::Shape);
        let per_phase = PerPhase::PLAIN.into_iter().chain(shape);
        let all = (tokens.into_iter().chain(stages).chain(steps).chain(drops))
            .chain(scheduler)
            .chain(per_phase.map(Series::PerPhase));
        for series in all {
            registry.insert(series);
        }
        registry
    }

    pub(crate) fn resolve(&mut self, series: Series) -> Id {
        // Room for every series that `overflow(true)` can give.
        const LAST_RESORTS: usize = 32;

        let find_or_insert = |registry: &mut Self, series: Series, limit: usize| {
            let known = registry.ids.get(&series).copied();
            known.or_else(|| (registry.entries.len() < limit).then(|| registry.insert(series)))
        };
        find_or_insert(self, series.clone(), MAX_NAMED)
            .or_else(|| find_or_insert(self, series.overflow(false), MAX_IDS - LAST_RESORTS))
            .or_else(|| find_or_insert(self, series.overflow(true), MAX_IDS))
            .expect("there is room for every last resort")
    }

    fn insert(&mut self, series: Series) -> Id {
        let memory = match &series {
            Series::Op(key, _) => {
                let level = self.memory.entry(key.device.clone());
                Some(*level.or_insert_with(|| Box::leak(Box::default())))
            }
            _ => None,
        };
        let grid = series.layout().map(Layout::grid);
        let entry: &Entry = Box::leak(Box::new(Entry {
            series,
            grid,
            memory,
        }));
        let id = Id(self.entries.len() as u16);
        self.entries.push(entry);
        self.ids.insert(&entry.series, id);
        id
    }

    pub(crate) fn entry(&self, id: Id) -> &'static Entry {
        self.entries[usize::from(id.0)]
    }

    /// The ids of an op on its own clock and on the host's.
    pub(crate) fn resolve_op(&mut self, mut key: OpKey, route: Route) -> (Id, Id) {
        let own = self.resolve(Series::Op(key.clone(), route));
        key.clock = Clock::Host;
        (own, self.resolve(Series::Op(key, route)))
    }

    /// Resolves a series of requests, and makes it exist before its first observation.
    pub(crate) fn declare(&mut self, key: Latency) -> Id {
        let id = self.resolve(Series::Latency(key));
        if let Series::Latency(key) = &self.entry(id).series
            && !self.declared.contains(key)
        {
            self.declared.push(key.clone());
        }
        id
    }

    /// The declared series at zero, and the gauges' present levels.
    pub(crate) fn standing_events(&self) -> Vec<Event> {
        let memory = (self.memory.iter()).flat_map(|(device, level)| level.events(device));
        let mut events = Vec::from_iter(memory.chain(gauge::scheduler_events()).flatten());
        if !self.declared.is_empty() {
            for key in self.declared.iter().chain([&Latency::InterToken]) {
                events.push(Event::Latencies(key.clone(), Histogram::new(key.layout())));
            }
            events.push(Event::Count(Counter::Tokens(TokenType::Output), 0));
            let in_flight = gauge::IN_FLIGHT.load(Relaxed) as f64;
            events.push(Event::Level(Gauge::InFlight, in_flight));
        }
        events
    }

    pub(crate) fn memory_levels(&self) -> impl Iterator<Item = &'static MemoryLevel> {
        self.memory.values().copied()
    }
}
