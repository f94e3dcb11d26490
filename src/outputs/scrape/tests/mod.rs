mod read;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use inferometer_model::{
    Call, Counter, Event, EventType, Gpu, Histogram, Identity, Latency, Layout, OpKey, Snapshot,
    Timing, TokenType, TraceContext,
};
use prometheus::{Encoder, Registry, TextEncoder};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{Format, StoreCollector};
use crate::outputs::push::encode::{Buckets, Encoding, Temporality};
use crate::outputs::push::series::Series;
use crate::store::Store;
use read::{Labels, Samples};

const OP: &str = "inferometer_op_duration_seconds";

fn then() -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(1_700_000_000_250)
}

fn store(service: &str, events: impl IntoIterator<Item = Event>) -> Arc<Store> {
    let store = Arc::new(Store::default());
    store.record(&Identity::default().with_service(service), events, then());
    store
}

fn page(format: Format, snapshot: &Arc<Snapshot>) -> Vec<u8> {
    let mut page = Vec::new();
    format.encode(snapshot, &mut page).unwrap();
    page
}

fn collected(store: &Arc<Store>) -> Samples {
    let (registry, mut page) = (Registry::new(), Vec::new());
    let collector = StoreCollector::new(Arc::clone(store));
    registry.register(Box::new(collector)).unwrap();
    TextEncoder.encode(&registry.gather(), &mut page).unwrap();
    read::text(&page)
}

fn pushed(buckets: Buckets, snapshot: &Snapshot) -> Samples {
    let encoding = Encoding {
        temporality: Temporality::Cumulative,
        buckets,
        resource: Identity::default(),
    };
    let series = Series::of(snapshot);
    let metrics = (encoding.requests(series.totals()))
        .flat_map(|request| request.message.resource_metrics)
        .flat_map(|resource| resource.scope_metrics)
        .flat_map(|scope| scope.metrics);
    read::otlp(metrics)
}

/// The samples of some copies, counted one by one.
fn plain_count(service: &str, copies: &[(&str, u64, u64)]) -> Samples {
    let mut samples = Samples::default();
    for &(op, nanos, bytes) in copies {
        let mut add = |name: &str, part: Option<(&str, String)>, more: u64| {
            let shared = [
                ("op", op),
                ("service_name", service),
                ("event_type", "h2d"),
                ("gpu", "1"),
                ("clock", "host"),
                ("phase", "none"),
            ];
            let labels: Labels = (shared.iter().map(|&(key, value)| (key, value.into())))
                .chain(part)
                .map(|(key, value)| (key.into(), value))
                .collect();
            *samples.0.entry((name.into(), labels)).or_default() += more as f64;
        };
        let seconds = nanos as f64 / 1e9;
        add("inferometer_transfer_bytes_total", None, bytes);
        add(&format!("{OP}_count"), None, 1);
        add(&format!("{OP}_sum"), None, nanos);
        for bound in Layout::Op.grid().bounds().iter().chain(&[f64::INFINITY]) {
            let le = Some(("le", bound.to_string()));
            add(&format!("{OP}_bucket"), le, (seconds <= *bound).into());
        }
        // At schema 3, Prometheus's bucket i ends at 2^(i/8).
        let index = match nanos {
            0 => "zero".into(),
            _ => ((seconds.log2() * 8.0).ceil() as i32).to_string(),
        };
        add(&format!("{OP}_native"), Some(("index", index)), 1);
    }
    for ((name, _), value) in &mut samples.0 {
        if name.ends_with("_sum") {
            *value /= 1e9;
        }
    }
    samples
}

fn name() -> impl Strategy<Value = String> {
    let awkward = [
        "\"",
        "\\",
        "\n",
        "\\n",
        "\r",
        "\0",
        "} 1 # {",
        "x_bucket{",
        "矩阵",
        "a",
    ];
    let piece = prop_oneof![
        3 => proptest::sample::select(awkward.to_vec()).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    vec(piece, 1..8).prop_map(|pieces| pieces.concat())
}

fn nanos() -> impl Strategy<Value = u64> {
    prop_oneof![
        6 => (0.0..12.5f64).prop_map(|exponent| 10f64.powf(exponent) as u64),
        2 => 900_000..1_400_000u64,
        1 => proptest::sample::select(vec![0, 5_000, 5_001, 1_000_000, 1_000_000_000]),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(9464),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_output_agrees_with_the_others_and_with_a_plain_count(
        service in name(),
        names in vec(name(), 3),
        calls in vec((0..3usize, nanos(), 0..1u64 << 40, any::<bool>()), 0..40),
    ) {
        let (mut events, mut copies) = (Vec::new(), Vec::new());
        for (n, nanos, bytes, sampled) in calls {
            let (name, duration) = (names[n].as_str(), Duration::from_nanos(nanos));
            let mut call = Call::new(duration);
            (call.bytes, call.self_time) = (Some(bytes), Some(duration / 3));
            call.trace = sampled.then_some(TraceContext { trace_id: 1, span_id: 2 });
            copies.push((name, nanos, bytes));
            events.extend([
                Event::Op(OpKey::new(name, EventType::H2d, Gpu::Index(1)), call),
                Event::Latency(Latency::Stage(name.into()), duration.into()),
                Event::Latency(Latency::InterToken, duration.into()),
                Event::Count(Counter::Tokens(TokenType::Output), 1),
            ]);
        }
        let store = store(&service, events);
        let snapshot = store.snapshot();

        let all = read::protobuf(&page(Format::Protobuf, &snapshot));
        let counted = all.only(|name| name.starts_with(OP) || name.contains("transfer"));
        prop_assert_eq!(counted, plain_count(&service, &copies));

        let classic = all.only(|name| !name.ends_with("_native"));
        prop_assert_eq!(&read::text(&page(Format::Text, &snapshot)), &classic);
        prop_assert_eq!(&read::text(&page(Format::OpenMetrics, &snapshot)), &classic);
        prop_assert_eq!(&collected(&store), &classic);
        prop_assert_eq!(&pushed(Buckets::Explicit, &snapshot), &classic);

        let native = all.only(|name| !name.ends_with("_bucket"));
        prop_assert_eq!(pushed(Buckets::Exponential, &snapshot), native);
    }
}

#[test]
fn an_empty_histogram_is_native_and_has_a_start_time() {
    let empty = Event::Latencies(Latency::InterToken, Histogram::new(Layout::Token));
    let tokens = Event::Count(Counter::Tokens(TokenType::Output), 0);
    let snapshot = store("a", [empty, tokens]).snapshot();
    let families = read::families(&page(Format::Protobuf, &snapshot));

    let histogram = families[0].metric[0].histogram.as_ref().unwrap();
    assert_eq!((histogram.schema, histogram.sample_count), (4, 0));
    assert_eq!(histogram.positive_span, [Default::default()]);
    assert_eq!(histogram.start_timestamp, Some(then().into()));
    let counter = families[1].metric[0].counter.as_ref().unwrap();
    assert_eq!(counter.start_timestamp, Some(then().into()));
}

/// A sampled call of 2 ms, among enough other series to span the encoder's buffers.
fn with_one_exemplar() -> Arc<Snapshot> {
    let events = (0..60).map(|n| {
        let mut timing = Timing::from(Duration::from_millis(2));
        timing.trace = (n == 41).then_some(TraceContext {
            trace_id: 0xabc,
            span_id: 0xd,
        });
        Event::Latency(Latency::Stage(format!("x_bucket{{\n{n}").into()), timing)
    });
    store("a", events).snapshot()
}

#[test]
fn openmetrics_has_an_exemplar_on_its_bucket_and_text_has_none() {
    let [openmetrics, text] = [Format::OpenMetrics, Format::Text]
        .map(|format| String::from_utf8(page(format, &with_one_exemplar())).unwrap());

    let lines = openmetrics.lines().filter(|line| line.contains("trace_id"));
    let expected = concat!(
        r#"inferometer_stage_duration_seconds_bucket{le="0.0025",stage="x_bucket{\n41","#,
        r#"service_name="a"} 1 # {trace_id="00000000000000000000000000000abc","#,
        r#"span_id="000000000000000d"} 0.002 1700000000.250"#
    );
    assert_eq!(lines.collect::<Vec<_>>(), [expected]);
    assert!(openmetrics.contains("# UNIT inferometer_stage_duration_seconds seconds\n"));
    assert!(openmetrics.ends_with("\n# EOF\n"));
    assert!(!text.contains("trace_id"));
}

#[test]
fn protobuf_has_an_exemplar_for_both_kinds_of_bucket() {
    let families = read::families(&page(Format::Protobuf, &with_one_exemplar()));
    let histogram = families[0].metric[41].histogram.as_ref().unwrap();

    let [native] = &histogram.exemplars[..] else {
        panic!("{:?}", histogram.exemplars);
    };
    assert_eq!(
        (native.value, native.timestamp),
        (0.002, Some(then().into()))
    );
    assert_eq!(native.label[0].value, "00000000000000000000000000000abc");
    let classic: Vec<_> = (histogram.bucket.iter())
        .filter_map(|bucket| Some((bucket.upper_bound, bucket.exemplar.as_ref()?)))
        .collect();
    assert_eq!(classic, [(0.0025, native)]);
}

#[test]
fn a_failed_write_comes_back_with_its_cause() {
    for format in Format::ALL {
        let error = format.encode(&with_one_exemplar(), &mut [0; 100][..]);
        assert_eq!(error.unwrap_err().kind(), std::io::ErrorKind::WriteZero);
    }
}
