//! One element of `traceEvents`. Keys are matched by hand, as bytes: this is where the time goes.

use std::fmt;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use inferometer_model::Launch;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::traces::json::{Bytes, Scalar};

#[derive(Default)]
pub(super) struct Event<'a> {
    /// The letter that says what kind of event it is, such as `X` for a complete one.
    pub(super) phase: Scalar<'a>,
    pub(super) category: Bytes<'a>,
    pub(super) name: Bytes<'a>,
    pub(super) pid: Scalar<'a>,
    pub(super) tid: Scalar<'a>,
    pub(super) start: Scalar<'a>,
    pub(super) duration: Scalar<'a>,
    pub(super) args: Args,
}

/// An argument of an unexpected type is absent, since ops have arguments of their own.
#[derive(Default)]
pub(super) struct Args {
    pub(super) correlation: Option<u64>,
    pub(super) device: Option<u32>,
    pub(super) from_device: Option<u32>,
    pub(super) to_device: Option<u32>,
    /// Negative for a free.
    pub(super) bytes: Option<i64>,
    grid: Option<[u32; 3]>,
    block: Option<[u32; 3]>,
    registers: Option<u32>,
    shared_memory: Option<u32>,
    /// PyTorch's `DeviceType`.
    pub(super) device_type: Option<u32>,
    pub(super) total_allocated: Option<u64>,
    pub(super) counters: Vec<(String, f64)>,
}

impl Args {
    pub(super) fn launch(&self) -> Option<Launch> {
        let mut launch = Launch::new(self.grid?, self.block?);
        (launch.registers, launch.shared_memory_bytes) = (self.registers, self.shared_memory);
        Some(launch)
    }
}

/// A process or thread, which may be `7`, `"7"` or `"stream 7"`.
pub(super) fn id(text: Scalar) -> u64 {
    text.integer()
        .unwrap_or_else(|| FixedState::default().hash_one(text.0))
}

impl<'de> Deserialize<'de> for Event<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(EventVisitor)
    }
}

struct EventVisitor;

impl<'de> Visitor<'de> for EventVisitor {
    type Value = Event<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a trace event")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut event = Event::default();
        while let Some(Bytes(key)) = map.next_key()? {
            match &*key {
                b"ph" => event.phase = map.next_value()?,
                b"cat" => event.category = map.next_value::<Option<_>>()?.unwrap_or_default(),
                b"name" => event.name = map.next_value::<Option<_>>()?.unwrap_or_default(),
                b"pid" => event.pid = map.next_value()?,
                b"tid" => event.tid = map.next_value()?,
                b"ts" => event.start = map.next_value()?,
                b"dur" => event.duration = map.next_value()?,
                b"args" => event.args = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(event)
    }
}

impl<'de> Deserialize<'de> for Args {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ArgsVisitor)
    }
}

struct ArgsVisitor;

impl<'de> Visitor<'de> for ArgsVisitor {
    type Value = Args;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an event's arguments")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Args, A::Error> {
        let mut args = Args::default();
        while let Some(key) = map.next_key::<Bytes>()? {
            let mut value = || map.next_value::<Scalar>();
            match &*key.0 {
                b"correlation" => args.correlation = value()?.integer(),
                b"device" | b"inDevice" | b"Device Id" => args.device = value()?.integer(),
                b"fromDevice" => args.from_device = value()?.integer(),
                b"toDevice" => args.to_device = value()?.integer(),
                b"bytes" | b"Bytes" => args.bytes = value()?.integer(),
                b"grid" => args.grid = serde_json::from_str(value()?.0).ok(),
                b"block" => args.block = serde_json::from_str(value()?.0).ok(),
                b"registers per thread" => args.registers = value()?.integer(),
                b"shared memory" => args.shared_memory = value()?.integer(),
                b"Device Type" => args.device_type = value()?.integer(),
                b"Total Allocated" => args.total_allocated = value()?.integer(),
                // CUPTI's metrics are called `unit__counter.rollup`.
                name if name.windows(2).any(|pair| pair == b"__") => {
                    let number = value()?
                        .0
                        .parse()
                        .ok()
                        .filter(|number: &f64| number.is_finite());
                    args.counters
                        .extend(number.map(|number| (key.text().into(), number)));
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(args)
    }
}
