//! What a name stands for, and the handles of domains and registered strings.
//!
//! A handle holds an index, never an address, so that a wrong one cannot be followed.

use std::{cell::RefCell, collections::HashMap};

use foldhash::fast::RandomState;
use inferometer_model::{Name, StepMark, fold};
use inferometer_recorder::{EventType, Gpu, Op, Phase};
use once_cell::race::OnceBox;

use super::message::Message;
use crate::handles::Handles;

/// Later domains share the name `__overflow__`.
const MAX_DOMAINS: usize = 256;
/// The size at which a thread's cache of names is emptied.
const MAX_CACHED_BYTES: usize = 1 << 20;
const BYTES_PER_ENTRY: usize = 64;

static DOMAINS: [OnceBox<Name>; MAX_DOMAINS] = [const { OnceBox::new() }; _];
static REGISTERED_OPS: Handles<Op> = Handles::new();

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// `nvtxDomainHandle_t`. Domains with one name are one, whichever library made them.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Domain(usize);

impl Domain {
    pub(super) const DEFAULT: Self = Self(0);
    /// The domain `inferometer`, whose ranges a recorder has counted already.
    pub(super) const RECORDER: Self = Self(1);
    const OVERFLOW: Self = Self(2);
    const FIRST_NAMED: usize = 3;

    pub(super) fn named(name: Message<'_>) -> Self {
        let name = match name {
            Message::Text(name) if name == "inferometer" => return Self::RECORDER,
            Message::Text(name) if !name.is_empty() => Name::new(&name),
            _ => return Self::DEFAULT,
        };
        let mut slots = DOMAINS.iter();
        let index = slots.position(|slot| *slot.get_or_init(|| Box::new(name.clone())) == name);
        index.map_or(Self::OVERFLOW, |index| Self(Self::FIRST_NAMED + index))
    }

    fn prefix(self) -> Option<&'static str> {
        if self == Self::OVERFLOW {
            return Some(Name::OVERFLOW);
        }
        Some(DOMAINS.get(self.0.checked_sub(Self::FIRST_NAMED)?)?.get()?)
    }
}

/// What is done with an event of some name.
#[derive(Clone, Copy, Default)]
pub(super) struct Meaning {
    /// Absent if the event is not ours to count.
    pub(super) op: Option<Op>,
    /// Present if a range of this name is a step, and no op.
    pub(super) step: Option<StepMark>,
}

impl Meaning {
    pub(super) fn of(domain: Domain, message: Message<'_>) -> Self {
        match message {
            Message::Registered(handle) => {
                Self::unpack(handle).unwrap_or_else(|| Self::of(domain, Message::invalid()))
            }
            Message::Text(text) if domain == Domain::RECORDER => Self {
                op: None,
                step: StepMark::parse(&text).or_else(|| (text == "step").then(StepMark::default)),
            },
            Message::Text(text) => Self {
                op: op(domain.prefix(), &text),
                step: StepMark::parse(&text),
            },
        }
    }

    fn unpack(handle: u64) -> Option<Self> {
        let [low, high, phase, TAG, batch_size @ ..] = handle.to_le_bytes() else {
            return None;
        };
        let op = match u16::from_le_bytes([low, high]) {
            NO_OP => None,
            index => Some(REGISTERED_OPS.at(index.into())?),
        };
        let step = Phase::ALL.get(usize::from(phase)).map(|&phase| StepMark {
            phase,
            batch_size: u32::from_le_bytes(batch_size),
        });
        Some(Self { op, step })
    }
}

const NO_OP: u16 = u16::MAX;
const NO_STEP: u8 = u8::MAX;
/// Keeps a handle from being zero, and tells it from most that we did not make.
const TAG: u8 = 0xA5;

/// Makes a `nvtxStringHandle_t`. Python's client registers every name that it sees, and an engine
/// may put a counter in each, so the handle holds the meaning and the text is not kept.
pub(super) fn register(domain: Domain, text: Message<'_>) -> u64 {
    let Meaning { op, step } = Meaning::of(domain, text);
    let place = op.and_then(|op| REGISTERED_OPS.place(op));
    let [low, high] = place.unwrap_or(NO_OP).to_le_bytes();
    let phase = step.map_or(NO_STEP, |step| step.phase as u8);
    let [a, b, c, d] = step.unwrap_or_default().batch_size.to_le_bytes();
    u64::from_le_bytes([low, high, phase, TAG, a, b, c, d])
}

/// Absent only if a signal handler has interrupted this same call.
fn op(prefix: Option<&str>, text: &str) -> Option<Op> {
    let find = |cache: &RefCell<Cache>| Some(cache.try_borrow_mut().ok()?.op(prefix, text));
    // A static's destructor runs after the thread's own.
    CACHE
        .try_with(find)
        .unwrap_or_else(|_| find(&RefCell::default()))
}

/// A thread's ops by folded name, which spares it the recorder's lock.
#[derive(Default)]
struct Cache {
    ops: HashMap<Box<str>, Op, RandomState>,
    bytes: usize,
    prefixed: String,
}

impl Cache {
    fn op(&mut self, prefix: Option<&str>, text: &str) -> Op {
        let name = prefix.map_or(text, |prefix| {
            let text = if text.is_empty() { "unnamed" } else { text };
            self.prefixed.clear();
            self.prefixed.extend([prefix, ":", text]);
            &self.prefixed
        });
        if let Some(&op) = self.ops.get(name) {
            return op;
        }
        let name = fold(name);
        if let Some(&op) = self.ops.get(&*name) {
            return op;
        }
        if self.bytes > MAX_CACHED_BYTES {
            self.ops.clear();
            self.bytes = 0;
        }
        self.bytes += name.len() + BYTES_PER_ENTRY;
        let op = Op::new(&name, EventType::Op, Gpu::None);
        self.ops.insert(name.into(), op);
        op
    }
}
