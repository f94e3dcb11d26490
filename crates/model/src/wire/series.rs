//! One series' delta as a protobuf message. Labels travel as the text that a scrape shows.

use std::{str::FromStr, time::Duration};

use prost::Message;

use super::timed::{Requests, Steps};
use crate::histogram::saturating_nanos as nanos;
use crate::kernel::bounded_full_name;
use crate::{
    Counter, Device, Event, Gauge, Gpu, Histogram, HostCpu, Latency, Launch, Layout, Name, OpKey,
    OpTotals, Operation, Route, Transfers,
};

#[derive(Message)]
pub(super) struct Series {
    #[prost(string, tag = "1")]
    kind: String,
    /// In an order that the kind fixes. A label that is not known is empty.
    #[prost(string, repeated, tag = "2")]
    labels: Vec<String>,
    #[prost(message, optional, tag = "3")]
    durations: Option<Cells>,
    /// A counter's rise, or an op's errors.
    #[prost(uint64, tag = "4")]
    count: u64,
    #[prost(double, tag = "5")]
    level: f64,
    #[prost(uint64, optional, tag = "6")]
    self_nanos: Option<u64>,
    #[prost(message, repeated, tag = "7")]
    transfers: Vec<Bytes>,
    #[prost(message, optional, tag = "8")]
    launch: Option<Geometry>,
    /// An op's `count` is no count of errors, since none of its calls had a known result.
    #[prost(bool, tag = "9")]
    lacks_results: bool,
    #[prost(message, optional, tag = "10")]
    steps: Option<Steps>,
    #[prost(message, optional, tag = "11")]
    requests: Option<Requests>,
    #[prost(string, optional, tag = "12")]
    full_name: Option<String>,
}

#[derive(Message)]
struct Cells {
    #[prost(uint32, repeated, tag = "1")]
    cells: Vec<u32>,
    #[prost(uint64, repeated, tag = "2")]
    counts: Vec<u64>,
    #[prost(uint64, tag = "3")]
    sum_low: u64,
    #[prost(uint64, tag = "4")]
    sum_high: u64,
    #[prost(uint64, tag = "5")]
    min: u64,
    #[prost(uint64, tag = "6")]
    max: u64,
}

#[derive(Message)]
struct Bytes {
    #[prost(string, tag = "1")]
    memory: String,
    #[prost(uint32, optional, tag = "2")]
    peer_gpu: Option<u32>,
    #[prost(uint64, tag = "3")]
    count: u64,
    #[prost(uint64, tag = "4")]
    bytes: u64,
    #[prost(uint64, tag = "5")]
    nanos: u64,
    #[prost(double, tag = "6")]
    peak_rate: f64,
}

#[derive(Message)]
struct Geometry {
    #[prost(uint32, repeated, tag = "1")]
    grid: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    block: Vec<u32>,
    #[prost(uint32, optional, tag = "3")]
    shared_memory_bytes: Option<u32>,
    #[prost(uint32, optional, tag = "4")]
    registers: Option<u32>,
}

/// Why a series gave no event.
pub(super) enum Unread {
    /// Its kind or one of its labels' values is newer than this build.
    Unknown,
    Impossible(&'static str),
}

fn text(name: &Option<Name>) -> &str {
    name.as_deref().unwrap_or_default()
}

impl Series {
    fn new(kind: &str, labels: &[&str]) -> Self {
        let labels = labels.iter().map(|&label| label.into()).collect();
        Self {
            kind: kind.into(),
            labels,
            ..Self::default()
        }
    }

    fn on(kind: &str, device: &Device, labels: &[&str]) -> Self {
        Self::new(
            kind,
            &[&[&*device.gpu_label(), text(&device.uuid)], labels].concat(),
        )
    }

    /// `events` are single steps, single requests, or one event of another kind.
    pub(super) fn of(events: &[Event]) -> Option<Self> {
        Some(match events.first()? {
            Event::Op(..) | Event::Latency(..) => return None,
            Event::Step(_) => Self::of_timed("timed_steps", events),
            Event::Request(_) => Self::of_timed("timed_requests", events),
            Event::Ops(key, op) => Self::of_op(key, op),
            Event::Latencies(key, histogram) => Self {
                durations: Some(Cells::of(histogram)),
                ..Self::of_latency(key)
            },
            Event::Count(key, count) => Self {
                count: *count,
                ..Self::of_counter(key)?
            },
            Event::Level(key, level) => Self {
                level: *level,
                ..Self::of_gauge(key)
            },
        })
    }

    fn of_timed(kind: &str, events: &[Event]) -> Self {
        let mut series = Self::new(kind, &[]);
        for event in events {
            match event {
                Event::Step(step) => series.steps.get_or_insert_default().push(step),
                Event::Request(request) => series.requests.get_or_insert_default().push(request),
                _ => {}
            }
        }
        series
    }

    fn of_op(key: &OpKey, op: &OpTotals) -> Self {
        let labels = [
            &key.name,
            key.event_type.as_str(),
            key.clock.as_str(),
            key.phase.as_str(),
        ];
        let transfers = op.transfers().iter().map(|(route, sum)| Bytes {
            memory: route
                .memory
                .map(|memory| memory.to_string())
                .unwrap_or_default(),
            peer_gpu: route.peer_gpu,
            count: sum.count,
            bytes: sum.bytes,
            nanos: nanos(sum.time),
            peak_rate: sum.peak_rate,
        });
        Self {
            durations: Some(Cells::of(&op.durations)),
            count: op.errors.unwrap_or_default(),
            lacks_results: op.errors.is_none(),
            self_nanos: op.self_time.map(nanos),
            transfers: transfers.collect(),
            full_name: op.full_name.as_deref().map(String::from),
            launch: op.launch.map(|launch| Geometry {
                grid: launch.grid.into(),
                block: launch.block.into(),
                shared_memory_bytes: launch.shared_memory_bytes,
                registers: launch.registers,
            }),
            ..Self::on("op", &key.device, &labels)
        }
    }

    fn of_latency(key: &Latency) -> Self {
        let request = |kind, of: &Operation, error| {
            Self::new(kind, &[text(&of.name), text(&of.provider), text(error)])
        };
        match key {
            Latency::Step(phase, batch) => Self::new("step", &[phase.as_str(), batch.as_str()]),
            Latency::Stage(name) => Self::new("stage", &[name]),
            Latency::InterToken => Self::new("inter_token", &[]),
            Latency::FirstToken(of) => request("first_token", of, &None),
            Latency::PerOutputToken(of) => request("per_output_token", of, &None),
            Latency::Request(of, error) => request("request", of, error),
            Latency::Length(kind) => Self::new("length", &[kind.as_str()]),
        }
    }

    fn of_counter(key: &Counter) -> Option<Self> {
        Some(match key {
            Counter::Tokens(kind) => Self::new("tokens", &[kind.as_str()]),
            Counter::Sequences(phase) => Self::new("sequences", &[phase.as_str()]),
            Counter::ShapedSteps(phase) => Self::new("shaped_steps", &[phase.as_str()]),
            Counter::Shape(phase, field) => Self::new("shape", &[phase.as_str(), field.as_str()]),
            Counter::SampledSteps(event_type, phase) => {
                Self::new("sampled_steps", &[event_type.as_str(), phase.as_str()])
            }
            Counter::Scheduler(count) => Self::new("scheduler", &[count.as_str()]),
            Counter::WorkerSteps(phase) => Self::new("worker_steps", &[phase.as_str()]),
            Counter::WorkerStepNanos(phase) => Self::new("worker_step_time", &[phase.as_str()]),
            Counter::Allocated(op, device) => Self::on("allocated", device, &[op]),
            Counter::Freed(op, device) => Self::on("freed", device, &[op]),
            Counter::BusyNanos(device) => Self::on("busy", device, &[]),
            Counter::GpuSampledSteps(device, phase) => {
                Self::on("gpu_sampled_steps", device, &[phase.as_str()])
            }
            Counter::GpuSampledStepNanos(device, phase) => {
                Self::on("gpu_sampled_step_time", device, &[phase.as_str()])
            }
            Counter::GpuSampledNanos(device) => Self::on("gpu_sampled_time", device, &[]),
            // The exporter works these out from each batch.
            Counter::GpuSteps(..) | Counter::GpuStepNanos(..) => return None,
            Counter::UnsampledMicroRequests => return None,
            Counter::Dropped(reason) => Self::new("dropped", &[reason.as_str()]),
            Counter::HostCpu(key) => match key {
                HostCpu::Time(mode) => Self::new("cpu_time", &[mode.as_str()]),
                HostCpu::Wait => Self::new("cpu_wait", &[]),
                HostCpu::Throttled => Self::new("cpu_throttled", &[]),
                HostCpu::Saturated => Self::new("cpu_saturated", &[]),
                HostCpu::Events(event, mode) => {
                    Self::new("cpu_events", &[event.as_str(), mode.as_str()])
                }
                HostCpu::Missed(event) => Self::new("cpu_missed", &[event.as_str()]),
            },
        })
    }

    fn of_gauge(key: &Gauge) -> Self {
        match key {
            Gauge::InFlight => Self::new("in_flight", &[]),
            Gauge::Waiting => Self::new("waiting", &[]),
            Gauge::KvCacheUsage => Self::new("kv_cache_usage", &[]),
            Gauge::MemoryInUse(device) => Self::on("memory_in_use", device, &[]),
            Gauge::MemoryPeak(device) => Self::on("memory_peak", device, &[]),
            Gauge::Occupancy(op, device) => Self::on("occupancy", device, &[op]),
            Gauge::Capture(state) => Self::new("capture_state", &[state.as_str()]),
            Gauge::CaptureDuty => Self::new("capture_duty", &[]),
            Gauge::CaptureOverhead => Self::new("capture_overhead", &[]),
        }
    }

    /// Appends the series' events.
    pub(super) fn read(&self, events: &mut Vec<Event>) -> Result<(), Unread> {
        let rows = match self.kind.as_str() {
            "timed_steps" => self.steps.as_ref().map(|steps| steps.read(events)),
            "timed_requests" => self.requests.as_ref().map(|requests| requests.read(events)),
            _ => return self.event().map(|event| events.push(event)),
        };
        rows.unwrap_or(Ok(())).map_err(Unread::Impossible)
    }

    fn event(&self) -> Result<Event, Unread> {
        let label = |at: usize| self.labels.get(at).map_or("", String::as_str);
        let name = |at| Name::new(label(at));
        let optional = |at| (!label(at).is_empty()).then(|| name(at));
        let device = || {
            Ok(Device {
                gpu: parse::<Gpu>(label(0))?,
                uuid: optional(1),
            })
        };
        let operation = || Operation {
            name: optional(0),
            provider: optional(1),
        };

        let latency =
            |key: Latency| Ok(Event::Latencies(key.clone(), self.histogram(key.layout())?));
        let count = |key| Ok(Event::Count(key, self.count));
        let cpu = |key| count(Counter::HostCpu(key));
        let level = |key| Ok(Event::Level(key, quantity(self.level)?));
        match self.kind.as_str() {
            "op" => {
                let key = OpKey {
                    device: device()?,
                    name: name(2),
                    event_type: parse(label(3))?,
                    clock: parse(label(4))?,
                    phase: parse(label(5))?,
                };
                Ok(Event::Ops(key, self.op()?))
            }
            "step" => latency(Latency::Step(parse(label(0))?, parse(label(1))?)),
            "stage" => latency(Latency::Stage(name(0))),
            "inter_token" => latency(Latency::InterToken),
            "first_token" => latency(Latency::FirstToken(operation())),
            "per_output_token" => latency(Latency::PerOutputToken(operation())),
            "request" => latency(Latency::Request(operation(), optional(2))),
            "length" => latency(Latency::Length(parse(label(0))?)),
            "tokens" => count(Counter::Tokens(parse(label(0))?)),
            "sequences" => count(Counter::Sequences(parse(label(0))?)),
            "shaped_steps" => count(Counter::ShapedSteps(parse(label(0))?)),
            "shape" => count(Counter::Shape(parse(label(0))?, parse(label(1))?)),
            "sampled_steps" => count(Counter::SampledSteps(parse(label(0))?, parse(label(1))?)),
            "scheduler" => count(Counter::Scheduler(parse(label(0))?)),
            "worker_steps" => count(Counter::WorkerSteps(parse(label(0))?)),
            "worker_step_time" => count(Counter::WorkerStepNanos(parse(label(0))?)),
            "allocated" => count(Counter::Allocated(name(2), device()?)),
            "freed" => count(Counter::Freed(name(2), device()?)),
            "busy" => count(Counter::BusyNanos(device()?)),
            "gpu_sampled_steps" => count(Counter::GpuSampledSteps(device()?, parse(label(2))?)),
            "gpu_sampled_step_time" => {
                count(Counter::GpuSampledStepNanos(device()?, parse(label(2))?))
            }
            "gpu_sampled_time" => count(Counter::GpuSampledNanos(device()?)),
            "dropped" => count(Counter::Dropped(parse(label(0))?)),
            "cpu_time" => cpu(HostCpu::Time(parse(label(0))?)),
            "cpu_wait" => cpu(HostCpu::Wait),
            "cpu_throttled" => cpu(HostCpu::Throttled),
            "cpu_saturated" => cpu(HostCpu::Saturated),
            "cpu_events" => cpu(HostCpu::Events(parse(label(0))?, parse(label(1))?)),
            "cpu_missed" => cpu(HostCpu::Missed(parse(label(0))?)),
            "in_flight" => level(Gauge::InFlight),
            "waiting" => level(Gauge::Waiting),
            "kv_cache_usage" => level(Gauge::KvCacheUsage),
            "memory_in_use" => level(Gauge::MemoryInUse(device()?)),
            "memory_peak" => level(Gauge::MemoryPeak(device()?)),
            "occupancy" => level(Gauge::Occupancy(name(2), device()?)),
            "capture_state" => level(Gauge::Capture(parse(label(0))?)),
            "capture_duty" => level(Gauge::CaptureDuty),
            "capture_overhead" => level(Gauge::CaptureOverhead),
            _ => Err(Unread::Unknown),
        }
    }

    fn histogram(&self, layout: Layout) -> Result<Histogram, Unread> {
        let Some(of) = &self.durations else {
            return Ok(Histogram::new(layout));
        };
        // In order, cells are appended and never inserted, and no more than a grid has.
        if of.cells.len() != of.counts.len() || !of.cells.is_sorted_by(|a, b| a < b) {
            return Err(Unread::Impossible("cells must rise, and have a count each"));
        }
        let cells = of
            .cells
            .iter()
            .map(|&cell| cell as usize)
            .zip(of.counts.iter().copied());
        let sum = u128::from(of.sum_high) << u64::BITS | u128::from(of.sum_low);
        Histogram::from_cells(layout, cells, sum, (of.min, of.max))
            .ok_or(Unread::Impossible("a cell is not on its grid"))
    }

    fn op(&self) -> Result<OpTotals, Unread> {
        let mut op = OpTotals::default();
        op.durations = self.histogram(Layout::Op)?;
        op.errors = (!self.lacks_results).then_some(self.count);
        op.self_time = self.self_nanos.map(Duration::from_nanos);
        op.full_name = self.full_name.as_deref().map(bounded_full_name);
        op.launch = self.launch.as_ref().and_then(|of| {
            Some(Launch {
                grid: of.grid[..].try_into().ok()?,
                block: of.block[..].try_into().ok()?,
                shared_memory_bytes: of.shared_memory_bytes,
                registers: of.registers,
            })
        });
        for of in &self.transfers {
            let route = Route {
                memory: of.memory.parse().ok(),
                peer_gpu: of.peer_gpu,
            };
            let sum = Transfers {
                count: of.count,
                bytes: of.bytes,
                time: Duration::from_nanos(of.nanos),
                peak_rate: quantity(of.peak_rate)?,
            };
            op.add_transfers(route, &sum);
        }
        Ok(op)
    }
}

impl Cells {
    fn of(histogram: &Histogram) -> Self {
        let (cells, counts) = histogram
            .cells()
            .map(|(cell, count)| (cell as u32, count))
            .unzip();
        Self {
            cells,
            counts,
            sum_low: histogram.sum_nanos() as u64,
            sum_high: (histogram.sum_nanos() >> u64::BITS) as u64,
            min: histogram.min().map_or(0, nanos),
            max: histogram.max().map_or(0, nanos),
        }
    }
}

fn parse<T: FromStr>(label: &str) -> Result<T, Unread> {
    label.parse().map_err(|_| Unread::Unknown)
}

fn quantity(number: f64) -> Result<f64, Unread> {
    let is_possible = number.is_finite() && number >= 0.0;
    is_possible
        .then_some(number)
        .ok_or(Unread::Impossible("a level is negative or not finite"))
}
