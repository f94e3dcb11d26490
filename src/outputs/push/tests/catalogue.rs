//! Every metric of the catalogue through the encoder.

use inferometer_model::{
    BatchClass, Call, CpuEvent, CpuMode, Device, DropReason, EventType, Gauge, Gpu, HostCpu,
    Memory, Name, OpKey, Operation, Phase, Reading, catalogue,
};

use super::*;

fn every_metric(now: SystemTime) -> Snapshot {
    let time = Duration::from_millis(11);
    let mut device = Device::from(Gpu::Index(0));
    device.uuid = Some("GPU-1".into());
    let mut key = OpKey::new("copy \"é\"", EventType::P2p, Gpu::Index(0));
    key.device = device.clone();
    let mut call = Call::new(time);
    call.failed = Some(false);
    (call.self_time, call.bytes) = (Some(time), Some(64));
    (call.route.memory, call.route.peer_gpu) = (Some(Memory::Pinned), Some(1));
    let chat = Operation {
        name: Some("chat".into()),
        provider: Some("vllm".into()),
    };
    let op = Name::new("kv");

    let latencies = [
        Latency::Step(Phase::Decode, BatchClass::One),
        Latency::Stage("sampling".into()),
        Latency::InterToken,
        Latency::Length(TokenType::Input),
        Latency::FirstToken(chat.clone()),
        Latency::PerOutputToken(chat.clone()),
        Latency::Request(chat, Some("timeout".into())),
    ];
    let counters = [
        Counter::Tokens(TokenType::Output),
        Counter::Sequences(Phase::Decode),
        Counter::Allocated(op.clone(), device.clone()),
        Counter::Freed(op.clone(), device.clone()),
        Counter::BusyNanos(device.clone()),
        Counter::GpuSteps(device.clone(), Phase::Decode),
        Counter::GpuStepNanos(device.clone(), Phase::Decode),
        Counter::HostCpu(HostCpu::Events(CpuEvent::Cycles, CpuMode::User)),
        Counter::Dropped(DropReason::DurationTooLong),
    ];
    let gauges = [
        Gauge::InFlight,
        Gauge::MemoryInUse(device.clone()),
        Gauge::MemoryPeak(device.clone()),
        Gauge::Occupancy(op, device),
    ];
    let mut totals = Totals::default();
    (latencies.into_iter())
        .map(|key| Event::Latency(key, time.into()))
        .chain(counters.map(|key| Event::Count(key, 1)))
        .chain(gauges.map(|key| Event::Level(key, 1.0)))
        .chain([Event::Op(key, call)])
        .for_each(|event| totals.record(event, now));

    let identity = (Identity::STANDARD.iter()).fold(Identity::default(), |id, k| id.with(k, "x"));
    let mut snapshot = Snapshot::new(now, vec![Service::new(identity, now, totals)]);
    let measured: Vec<_> = snapshot.families().iter().map(|f| f.metric).collect();
    for metric in catalogue::ALL.iter().filter(|m| !measured.contains(m)) {
        let reading = Reading::new(metric, now, 1.0);
        let labelled = (metric.labels.iter()).fold(reading, |r, label| r.with(label, "x"));
        snapshot.readings.push(labelled);
    }
    snapshot
}

#[test]
fn every_metric_goes_once_with_its_unit_and_kind() {
    for variables in [&[][..], &[EXPONENTIAL]] {
        let requests = encode(&every_metric(at(1)), variables);
        assert_eq!(metrics(&requests).count(), catalogue::ALL.len());
        for metric in catalogue::ALL {
            let sent = metrics(&requests).find(|m| m.name == metric.name).unwrap();
            let kind = match (&sent.data, variables.is_empty()) {
                (Some(Data::Gauge(_)), _) => catalogue::Kind::Gauge,
                (Some(Data::Sum(_)), _) => catalogue::Kind::Counter,
                (Some(Data::Histogram(_)), true) | (Some(Data::ExponentialHistogram(_)), false) => {
                    catalogue::Kind::Histogram
                }
                other => panic!("{other:?}"),
            };
            assert_eq!((&*sent.unit, kind), (metric.unit, metric.kind));
        }
    }
}
