//! Details of GPU work that totals do not keep: full names, launch geometries and launching ops.

use std::collections::{BTreeMap, HashMap};
use std::{cmp::Reverse, ptr, time::Duration};

use foldhash::fast::RandomState;
use inferometer_analysis::report::{LaunchRow, OpLabels, OriginRow, Report};
use inferometer_model::{
    Call, Event, EventType, Gauge, Gpu, GpuProperties, Launch, Missing, Name, OpKey, Phase,
    Resource, Route,
};

use crate::timeline::Origin;

/// The most of each that a report lists for one op.
const MAX_NAMES: usize = 8;
const MAX_LAUNCHES: usize = 16;
const MAX_ORIGINS: usize = 64;

#[derive(Clone, Copy, Default)]
struct Sum {
    count: u64,
    self_time: Duration,
}

impl Sum {
    fn add(&mut self, more: Self) {
        self.count += more.count;
        self.self_time += more.self_time;
    }
}

/// One recording's GPU events, grouped. Every event is looked up, so names are compared by address.
#[derive(Default)]
pub(super) struct WorkGroups<'a>(HashMap<GroupKey, Group<'a>, RandomState>);

#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    full_name: *const str,
    op_and_range: [Option<*const Name>; 2],
    labels: (EventType, Gpu, Phase),
    has_launch: bool,
    launch: Option<Launch>,
    route: Route,
}

struct Group<'a> {
    key: OpKey,
    origin: Origin<'a>,
    sum: Sum,
    largest_bytes: Option<u64>,
}

impl<'a> WorkGroups<'a> {
    pub(super) fn retain(&mut self, keep: impl Fn(&OpKey) -> bool) {
        self.0.retain(|_, group| keep(&group.key));
    }

    pub(super) fn add(&mut self, key: &OpKey, call: &Call, origin: Origin<'a>) {
        let kind = GroupKey {
            full_name: origin.full_name,
            op_and_range: [origin.op, origin.range].map(|name| name.map(ptr::from_ref)),
            labels: (key.event_type, key.device.gpu, key.phase),
            has_launch: origin.has_launch,
            launch: call.launch,
            route: call.route,
        };
        let first = || Group {
            key: key.clone(),
            origin,
            sum: Sum::default(),
            largest_bytes: None,
        };
        let group = self.0.entry(kind).or_insert_with(first);
        group.sum.add(Sum {
            count: 1,
            self_time: call.self_time.unwrap_or_default(),
        });
        group.largest_bytes = group.largest_bytes.max(call.bytes);
    }
}

/// A launch, with its warps and occupancy on one model of GPU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Geometry {
    launch: Launch,
    warps: Option<u64>,
    /// The ratio as `f64::to_bits`, so that it can be ordered, and the resource that limits it.
    occupancy: Result<(u64, Resource), Missing>,
}

impl Geometry {
    fn new(launch: Launch, gpu: Option<&GpuProperties>) -> Self {
        let occupancy = gpu.ok_or(Missing::Property("the GPU's properties"));
        let occupancy = occupancy.and_then(|gpu| gpu.occupancy(&launch));
        Self {
            launch,
            warps: gpu.and_then(|gpu| gpu.warps_in_grid(&launch)),
            occupancy: occupancy.map(|fit| (fit.ratio.to_bits(), fit.limited_by)),
        }
    }

    fn row(self, sum: Sum) -> LaunchRow {
        let mut row = LaunchRow::new(self.launch, sum.count, sum.self_time.as_secs_f64());
        row.warps = self.warps;
        match self.occupancy {
            Ok((bits, limit)) => {
                (row.occupancy, row.limited_by) = (Some(f64::from_bits(bits)), Some(limit))
            }
            Err(missing) => row.no_occupancy = Some(missing.to_string()),
        }
        row
    }
}

#[derive(Default)]
struct OpDetails {
    full_names: BTreeMap<String, Sum>,
    geometries: BTreeMap<Geometry, Sum>,
    /// By op and range.
    origins: BTreeMap<[Option<Name>; 2], Sum>,
}

#[derive(Default)]
pub(super) struct Details {
    ops: HashMap<(OpLabels, Phase), OpDetails, RandomState>,
    largest_copies: HashMap<(OpLabels, Route), u64, RandomState>,
}

impl Details {
    pub(super) fn add(&mut self, groups: WorkGroups<'_>, gpus: &BTreeMap<u32, GpuProperties>) {
        for (kind, group) in groups.0 {
            let (key, origin, sum) = (group.key, group.origin, group.sum);
            let op = self.ops.entry(((&key).into(), key.phase)).or_default();
            if origin.full_name != &*key.name {
                op.full_names
                    .entry(origin.full_name.into())
                    .or_default()
                    .add(sum);
            }
            if origin.has_launch {
                op.origins
                    .entry([origin.op.cloned(), origin.range.cloned()])
                    .or_default()
                    .add(sum);
            }
            if let (Some(launch), Gpu::Index(gpu)) = (kind.launch, key.device.gpu) {
                op.geometries
                    .entry(Geometry::new(launch, gpus.get(&gpu)))
                    .or_default()
                    .add(sum);
            }
            if let Some(bytes) = group.largest_bytes {
                let largest = self
                    .largest_copies
                    .entry(((&key).into(), kind.route))
                    .or_default();
                *largest = bytes.max(*largest);
            }
        }
    }

    /// Adds the details to `report`. Returns each kernel's occupancy on each GPU, which is that of
    /// its geometry with most time.
    pub(super) fn describe(mut self, report: &mut Report) -> Vec<Event> {
        let mut kernels = BTreeMap::<_, BTreeMap<Geometry, Sum>>::new();
        for row in &mut report.ops {
            let details = self.ops.remove(&(row.labels.clone(), row.phase));
            if details.is_some() || *row.labels.op == *Name::OVERFLOW {
                row.launch = None;
            }
            let Some(op) = details else { continue };
            let kernel = kernels
                .entry((row.labels.op.clone(), row.labels.device.clone()))
                .or_default();
            for (&geometry, &sum) in &op.geometries {
                kernel.entry(geometry).or_default().add(sum);
            }
            row.full_names = longest(op.full_names)
                .take(MAX_NAMES)
                .map(|(name, _)| name)
                .collect();
            row.launches = longest(op.geometries)
                .take(MAX_LAUNCHES)
                .map(|(of, sum)| of.row(sum))
                .collect();
            row.launched_by = origins(op.origins);
        }
        for row in &mut report.transfers {
            row.largest_bytes = self.largest_copies.remove(&(row.labels.clone(), row.route));
        }
        let occupancy = |((op, device), geometries): (_, BTreeMap<Geometry, Sum>)| {
            let (bits, _) = longest(geometries).next()?.0.occupancy.ok()?;
            Some(Event::Level(
                Gauge::Occupancy(op, device),
                f64::from_bits(bits),
            ))
        };
        kernels.into_iter().filter_map(occupancy).collect()
    }
}

fn longest<K>(sums: BTreeMap<K, Sum>) -> impl Iterator<Item = (K, Sum)> {
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, sum)| Reverse(sum.self_time));
    sums.into_iter()
}

/// Origins past the limit are merged and not dropped, since the report sums origins over all ops.
fn origins(sums: BTreeMap<[Option<Name>; 2], Sum>) -> Vec<OriginRow> {
    let mut sums = Vec::from_iter(longest(sums));
    if sums.len() > MAX_ORIGINS {
        let mut rest = Sum::default();
        sums.drain(MAX_ORIGINS - 1..)
            .for_each(|(_, sum)| rest.add(sum));
        sums.push(([Some(Name::overflow()), None], rest));
    }
    let row = |([op, range], sum): ([Option<Name>; 2], Sum)| {
        let mut row = OriginRow::default();
        (row.op, row.range) = (op, range);
        (row.count, row.self_seconds) = (sum.count, sum.self_time.as_secs_f64());
        row
    };
    sums.into_iter().map(row).collect()
}
