//! Batches from recorders: every kind of series survives the trip, and no body harms the reader.

use std::time::{Duration, UNIX_EPOCH};

use inferometer_model::wire::{Batch, DecodeError, MAX_SERIES};
use inferometer_model::*;
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

/// One series of every kind.
fn batch(name: &str, nanos: &[u64]) -> Batch {
    let name = Name::new(name);
    let device = Device::new(Gpu::Index(3), Some("GPU-1".into()));
    let operation = Operation {
        name: Some(name.clone()),
        provider: None,
    };
    let mut key = OpKey::new(name.clone(), EventType::P2p, Gpu::None);
    (key.device, key.clock, key.phase) = (device.clone(), Clock::Device, Phase::Mixed);

    let mut totals = Totals::default();
    let mut record = |event| totals.record(event, UNIX_EPOCH);
    for &nanos in nanos {
        let duration = Duration::from_nanos(nanos);
        let mut call = Call::new(duration);
        (call.self_time, call.bytes, call.failed) = (Some(duration / 2), Some(nanos), Some(true));
        call.route = Route::new(Some(Memory::Pinned), Some(nanos as u32 % 2));
        call.launch = Some(Launch::new([1, 2, 3], [4, 5, 6]).with_registers(32));
        record(Event::Op(key.clone(), call));
        for key in [
            Latency::Step(Phase::Decode, BatchClass::UpTo16),
            Latency::Stage(name.clone()),
            Latency::InterToken,
            Latency::FirstToken(operation.clone()),
            Latency::PerOutputToken(operation.clone()),
            Latency::Request(operation.clone(), None),
            Latency::Request(operation.clone(), Some(name.clone())),
        ] {
            record(Event::Latency(key, duration.into()));
        }
    }
    let counters = [
        Counter::Tokens(TokenType::Input),
        Counter::Sequences(Phase::Prefill),
        Counter::Allocated(name.clone(), device.clone()),
        Counter::Freed(name.clone(), Device::default()),
        Counter::BusyNanos(device.clone()),
        Counter::Dropped(DropReason::Refused),
    ];
    (1..)
        .zip(counters)
        .for_each(|(count, key)| record(Event::Count(key, count)));
    let gauges = [
        Gauge::InFlight,
        Gauge::MemoryInUse(device.clone()),
        Gauge::MemoryPeak(device.clone()),
        Gauge::Occupancy(name.clone(), device),
    ];
    (1..)
        .zip(gauges)
        .for_each(|(level, key)| record(Event::Level(key, f64::from(level) / 4.0)));
    Batch {
        instance: 0x0123_4567_89ab_cdef,
        sequence: 9,
        is_last: true,
        identity: Identity::default().with_service(&name),
        events: totals.into_events().collect(),
        ..Batch::default()
    }
}

fn sample() -> Batch {
    batch("matmul", &[0, 1_000, 11_000_000, 900_000_000_000])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_batch_arrives_as_it_was_sent(name in "(?s).{0,300}", nanos in vec(0..1u64 << 49, 0..30)) {
        let sent = batch(&name, &nanos);
        prop_assert_eq!(Batch::decode(&sent.encode()), Ok((sent, 0)));
    }

    #[test]
    fn a_damaged_batch_is_refused_or_safe_to_count_and_report(
        variants in vec(vec(any::<(Index, u8)>(), 1..4), 20),
    ) {
        let sound = sample().encode();
        for changes in variants {
            let mut body = sound.clone();
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut body) = *byte);
            let Ok((batch, _)) = Batch::decode(&body) else { continue };
            let mut totals = Totals::default();
            batch.events.into_iter().for_each(|event| totals.record(event, UNIX_EPOCH));
            for op in inferometer_analysis::report::Report::new(&totals, None).ops {
                prop_assert!(op.duration.min_seconds <= op.duration.max_seconds);
            }
        }
    }
}

/// Recorders outlive an upgrade of the exporter. This also fails if a grid changes.
#[test]
fn a_batch_from_a_version_1_recorder_keeps_its_meaning() {
    assert_eq!(
        Batch::decode(include_bytes!("../data/batch-v1.bin")),
        Ok((sample(), 0))
    );
}

#[test]
fn a_series_of_a_newer_kind_costs_only_itself() {
    let body = [&sample().encode()[..], b"\x05\x0a\x03new"].concat();
    assert_eq!(Batch::decode(&body), Ok((sample(), 1)));
}

#[test]
fn what_is_not_a_whole_batch_is_refused_with_the_cause() {
    let error = |body: &[u8]| Batch::decode(body).unwrap_err().to_string();
    let sound = sample().encode();
    assert!(error(&sound[..sound.len() - 1]).ends_with("it ends inside a message"));
    assert!(error(&[&sound[..], &[0; MAX_SERIES]].concat()).ends_with("more than 4096 series"));
    assert!(error(b"\x00").ends_with("it has no version"));
    assert_eq!(Batch::decode(b"\x02\x08\x02"), Err(DecodeError::Version(2)));
}

#[test]
fn the_fullest_histogram_and_identity_fit_a_batch() {
    let layout = Layout::Token;
    let cells = (0..layout.grid().cells()).map(|cell| (cell, u64::MAX));
    let histogram = Histogram::from_cells(layout, cells, u128::MAX, (0, 1)).unwrap();
    let long = "x".repeat(300);
    let identity = (0..500).fold(Identity::default(), |so_far, n| {
        so_far.with(&format!("{n}{long}"), &long)
    });
    let events = vec![Event::Latencies(Latency::InterToken, histogram)];
    let sent = Batch {
        identity: identity.with_service("api"),
        events,
        ..Batch::default()
    };

    let (received, _) = Batch::decode(&sent.encode()).unwrap();
    assert_eq!(
        (received.identity.get("service.name"), received.events),
        (Some("api"), sent.events)
    );
}

#[test]
fn no_errors_and_no_known_results_arrive_as_different_things() {
    for (failed, errors) in [(None, None), (Some(false), Some(0))] {
        let mut call = Call::new(Duration::from_millis(1));
        call.failed = failed;
        let mut totals = Totals::default();
        let key = OpKey::new("gemm", EventType::Kernel, Gpu::Index(0));
        totals.record(Event::Op(key, call), UNIX_EPOCH);
        let sent = Batch {
            events: totals.into_events().collect(),
            ..Batch::default()
        };
        let (arrived, _) = Batch::decode(&sent.encode()).unwrap();
        assert!(matches!(&arrived.events[..], [Event::Ops(_, op)] if op.errors == errors));
    }
}

#[test]
fn the_hosts_counters_and_cgroups_arrive_as_they_were_sent() {
    let keys = [
        HostCpu::Time(CpuMode::System),
        HostCpu::Wait,
        HostCpu::Throttled,
        HostCpu::Saturated,
        HostCpu::Events(CpuEvent::CacheMisses, CpuMode::All),
        HostCpu::Missed(CpuEvent::Cycles),
    ];
    let sent = Batch {
        events: keys
            .map(|key| Event::Count(Counter::HostCpu(key), 3))
            .into(),
        throttled_cgroups: [(u64::MAX, 0), (7, 900)].into(),
        ..Batch::default()
    };
    assert_eq!(Batch::decode(&sent.encode()), Ok((sent, 0)));
}

#[test]
fn shapes_lengths_and_a_schedulers_figures_arrive_as_they_were_sent() {
    let phase = Phase::Mixed;
    let counters = [
        Counter::ShapedSteps(phase),
        Counter::SampledSteps(EventType::Module, phase),
        Counter::WorkerSteps(phase),
        Counter::WorkerStepNanos(phase),
    ];
    let fields = ShapeField::ALL.iter().map(|&of| Counter::Shape(phase, of));
    let scheduler = SchedulerCount::ALL.iter().copied().map(Counter::Scheduler);
    let counters = counters.into_iter().chain(fields).chain(scheduler);
    let length = Latency::of_tokens(131_072).into();

    let mut totals = Totals::default();
    (counters.zip(1..).map(|(key, n)| Event::Count(key, n)))
        .chain([
            Event::Level(Gauge::Waiting, 7.0),
            Event::Level(Gauge::KvCacheUsage, 0.25),
            Event::Latency(Latency::Length(TokenType::Input), length),
        ])
        .for_each(|event| totals.record(event, UNIX_EPOCH));
    let sent = Batch {
        events: totals.into_events().collect(),
        ..Batch::default()
    };
    assert_eq!(sent.events.len(), 19);
    assert_eq!(Batch::decode(&sent.encode()), Ok((sent, 0)));
}
