use std::time::Duration;

use inferometer_model::{
    Call, Counter, Event, EventType, Gpu, Latency, OpKey, Phase, TokenType, Totals,
};

use super::*;

const START: f64 = 1_800_000_000.0;

fn at(seconds: f64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs_f64(START + seconds)
}

fn service(name: &str, since: f64) -> Service {
    Service::new(
        Identity::default().with_service(name),
        at(since),
        Totals::default(),
    )
}

fn send(service: &mut Service, second: f64, events: impl IntoIterator<Item = Event>) {
    let totals = std::sync::Arc::make_mut(&mut service.totals);
    (events.into_iter()).for_each(|event| totals.record(event, at(second)));
}

fn tick(history: &mut History, services: &[Service], second: f64) {
    let snapshot = Snapshot::new(at(second), services.to_vec());
    history.tick(&snapshot, vec![None; services.len()]);
}

fn tokens(count: u64) -> Event {
    Event::Count(Counter::Tokens(TokenType::Output), count)
}

fn call(name: &str, millis: u64) -> Event {
    let key = OpKey::new(name, EventType::Op, Gpu::None);
    Event::Op(key, Call::new(Duration::from_millis(millis)))
}

fn tokens_in(history: &History, service: &Service, from: f64, to: f64) -> Option<f64> {
    let span = history
        .get(&service.identity)?
        .span(START + from, START + to)?;
    span.window.requests.output_tokens
}

#[test]
fn a_steady_rate_is_the_same_whenever_it_is_read_and_however_it_is_batched() {
    let mut random = fastrand::Rng::with_seed(1);
    for batch in [1, 3, 5, 7, 12] {
        let (mut history, mut chat) = (History::default(), service("chat", 0.0));
        let (mut next_tick, mut rates) = (10.0 * random.f64(), 0);
        for tenth in 0..1200 {
            let now = f64::from(tenth) / 10.0;
            if tenth % (10 * batch) == 0 {
                send(&mut chat, now, [tokens(101 * batch as u64)]);
            }
            if now >= next_tick {
                tick(&mut history, std::slice::from_ref(&chat), now);
                next_tick += 10.0 + 0.3 * random.f64();
            }
            history.follow(&chat, at(now));
            let slices = Vec::from_iter(history.get(&chat.identity).unwrap().slices());
            for count in 1..=slices.len().min(4) {
                let rate = Slice::rate(&slices[slices.len() - count..], Flow::OutputTokens);
                assert!(
                    rate.is_none_or(|rate| (rate - 101.0).abs() < 0.01),
                    "{rate:?} at {now}"
                );
                rates += usize::from(rate.is_some());
            }
        }
        assert!(rates > 2000, "only {rates} rates with batches of {batch} s");
    }
}

#[test]
fn a_rate_falls_to_zero_after_the_last_batch_and_is_absent_where_it_is_not_measured() {
    let (mut history, mut chat) = (History::default(), service("chat", 0.0));
    send(&mut chat, 0.0, [tokens(1_000_000)]);
    for second in [10.0, 20.0, 30.0] {
        tick(&mut history, std::slice::from_ref(&chat), second);
    }
    let slices = Vec::from_iter(history.get(&chat.identity).unwrap().slices());
    assert_eq!(Slice::rate(&slices[..1], Flow::OutputTokens), None);
    assert_eq!(Slice::rate(&slices, Flow::OutputTokens), Some(0.0));
    assert_eq!(Slice::rate(&slices, Flow::H2dBytes), None);
}

#[test]
fn the_last_hour_is_fine_the_day_is_coarse_and_no_count_changes() {
    let (mut history, mut chat) = (History::default(), service("chat", 0.0));
    let end = 25.0 * 3600.0;
    for second in (10..=end as u32).step_by(10).map(f64::from) {
        send(&mut chat, second - 1.0, [tokens(7)]);
        tick(&mut history, std::slice::from_ref(&chat), second);
    }
    let slices = Vec::from_iter(history.get(&chat.identity).unwrap().slices());
    let lengths = |seconds| {
        slices
            .iter()
            .filter(|of| of.end - of.start == seconds)
            .count()
    };
    assert_eq!((lengths(10.0), lengths(300.0)), (361, 275));
    assert_eq!(slices[0].start, START + 3600.0);
    assert_eq!(tokens_in(&history, &chat, 0.0, end), Some(7.0 * 8640.0));
    assert_eq!(
        tokens_in(&history, &chat, end - 60.0, end - 30.0),
        Some(21.0)
    );

    tick(&mut history, &[], end + 86_400.0);
    assert_eq!(history.iter().count(), 0);
}

#[test]
fn a_span_has_the_ops_and_quantiles_of_its_own_time_even_after_a_restart() {
    let gaps = |millis, count| {
        let gap = Event::Latency(Latency::InterToken, Duration::from_millis(millis).into());
        vec![gap; count]
    };
    let (mut history, mut chat) = (History::default(), service("chat", 0.0));
    send(
        &mut chat,
        1.0,
        [gaps(500, 1000), vec![call("old", 9), call("gemm", 9)]].concat(),
    );
    tick(&mut history, std::slice::from_ref(&chat), 10.0);
    let mut chat = service("chat", 95.0);
    send(
        &mut chat,
        95.0,
        [gaps(10, 98), gaps(80, 2), vec![call("gemm", 3); 4]].concat(),
    );
    tick(&mut history, std::slice::from_ref(&chat), 100.0);

    let timeline = history.get(&chat.identity).unwrap();
    assert!(timeline.span(START + 20.0, START + 90.0).is_none());
    let window = timeline.span(START + 90.0, START + 100.0).unwrap().window;
    let quantiles = window
        .requests
        .inter_token_latency
        .unwrap()
        .quantiles
        .unwrap();
    assert!((quantiles.p50 / 0.01 - 1.0).abs() < 0.03 && (quantiles.p99 / 0.08 - 1.0).abs() < 0.03);
    let ops = window.ops_without_steps[&Phase::None].iter();
    let ops = ops.map(|(id, op)| (&*id.name, op.calls.count, (op.own_seconds * 1e6).round()));
    assert_eq!(
        Vec::from_iter(ops),
        [("gemm", 4.0, 12_000.0), ("old", 0.0, 0.0)]
    );
}

#[test]
fn under_the_bound_of_memory_the_largest_service_loses_detail_and_no_counts() {
    const BOUND: usize = 200_000;
    let mut history = History::default();
    let mut services = [service("large", 0.0), service("small", 0.0)];
    for second in (10..=1000).step_by(10).map(f64::from) {
        let ops = (0..200).map(|number| call(&format!("op{number}"), 1));
        send(&mut services[0], second, ops.chain([tokens(1)]));
        send(&mut services[1], second, [tokens(1)]);
        tick(&mut history, &services, second);
        history.fit_in(BOUND);
        assert!(history.bytes() <= BOUND);
    }
    let slices = |at: usize| {
        history
            .get(&services[at].identity)
            .unwrap()
            .slices()
            .count()
    };
    assert!(slices(0) < 50 && slices(1) == 100);
    assert_eq!(tokens_in(&history, &services[0], 0.0, 1000.0), Some(100.0));
}

#[test]
fn a_full_history_forgets_services_that_have_gone_and_makes_room_for_one_on_show() {
    let mut history = History::with_room_for(2);
    let mut services = ["a", "b", "c", "d"].map(|name| service(name, 0.0));
    (services.iter_mut()).for_each(|service| send(service, 1.0, [tokens(1)]));
    let known = |history: &History| {
        let mut names = Vec::from_iter(
            history
                .iter()
                .map(|(of, _)| of.service().unwrap().to_string()),
        );
        names.sort();
        names
    };
    tick(&mut history, &services, 10.0);
    assert_eq!(known(&history), ["a", "b"]);
    tick(&mut history, &services[1..], 20.0);
    assert_eq!(known(&history), ["b", "c"]);
    history.follow(&services[3], at(21.0));
    assert_eq!(known(&history), ["c", "d"]);
}
