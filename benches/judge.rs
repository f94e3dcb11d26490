//! What judging costs: 1,000 busy services in one exporter, beside a store that only counts them,
//! and a day's step log, beside only parsing it. Exits with 1 if a target is missed. It needs Linux.

mod process;
mod verdict;

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use inferometer::bench::Store;
use inferometer_analysis::judge::{Kind, StepLogJudge};
use inferometer_model::{
    BatchClass, Call, Counter, Event, EventType, Gpu, Identity, Latency, OpKey, StepShape,
    TimedStep, TokenType, Totals,
};
use inferometer_traces::step_log;

use verdict::check;

const SERVICES: usize = 1000;
/// An hour, by when a judge knows every load of its service.
const TICKS: usize = 360;
const PARTS: [&str; 5] = ["schedule", "prepare_inputs", "forward", "sample", "output"];
const MODULES: usize = 12;

/// An engine that is never idle. Its batch wanders from 1 to 64, and a step in 12 reads a prompt.
fn steps() -> impl Iterator<Item = TimedStep> {
    let (mut random, mut batch, mut context) = (Rng::with_seed(1), 16_u32, 16_000_u32);
    std::iter::repeat_with(move || {
        let mut shape = StepShape::default().with_decode(batch, context);
        context += batch;
        match random.u32(..12) {
            0 if batch < 64 => {
                let prompt = 2f64.powf(4.0 + 7.0 * random.f64()) as u32;
                shape = shape.with_prefill(1, prompt, 0);
                (batch, context) = (batch + 1, context + prompt);
            }
            1 if batch > 1 => (batch, context) = (batch - 1, context - context / batch),
            _ => {}
        }
        let millis = 17.0 + 0.08 * f64::from(shape.positions()) + 1e-3 * f64::from(context / 1000);
        let duration = Duration::from_secs_f64(millis / 1e3 * (0.98 + 0.04 * random.f64()));
        TimedStep::new(shape, duration)
    })
}

/// Ten seconds of an engine under the vLLM plugin: its series, and its steps second by second.
fn tick(steps: &mut impl Iterator<Item = TimedStep>) -> (Vec<Event>, Vec<Vec<Event>>) {
    let (mut totals, mut seconds) = (
        Totals::default(),
        vec![vec![Event::Count(Counter::Tokens(TokenType::Output), 1)]; 10],
    );
    let mut elapsed = Duration::ZERO;
    while let Some(second) = seconds.get_mut(elapsed.as_secs() as usize) {
        let step @ TimedStep {
            shape, duration, ..
        } = steps.next().unwrap();
        second.push(Event::Step(step));
        elapsed += duration;
        let phase = shape.phase();
        let op = |name: &str, event_type, share: u32| {
            let mut key = OpKey::new(name, event_type, Gpu::None);
            key.phase = phase;
            Event::Op(key, Call::new(duration / share))
        };
        let mut events = vec![
            Event::Latency(
                Latency::Step(phase, BatchClass::of(shape.batch_size())),
                duration.into(),
            ),
            Event::Latency(Latency::InterToken, duration.into()),
            Event::Count(Counter::Sequences(phase), shape.batch_size().into()),
            Event::Count(Counter::ShapedSteps(phase), 1),
            Event::Count(Counter::SampledSteps(EventType::Module, phase), 1),
        ];
        let sum =
            |(field, value): (_, u32)| Event::Count(Counter::Shape(phase, field), value.into());
        events.extend(shape.fields().map(sum));
        events.extend(PARTS.map(|name| op(name, EventType::Op, 5)));
        events.extend((0..MODULES).map(|at| op(&format!("module_{at}"), EventType::Module, 12)));
        (events.iter()).for_each(|event| totals.record(event, SystemTime::UNIX_EPOCH));
    }
    (totals.into_events().collect(), seconds)
}

fn cpu_seconds() -> f64 {
    process::cpu_seconds(std::process::id())
}

fn mebibytes() -> f64 {
    process::resident_mebibytes(std::process::id())
}

fn many_services() -> bool {
    let mut steps = steps();
    let ticks = Vec::from_iter((0..TICKS).map(|_| tick(&mut steps)));
    let name = |at: usize| Identity::default().with_service(&format!("service-{at}"));
    let identities = Vec::from_iter((0..SERVICES).map(name));
    let start = SystemTime::now();

    // Returns the store, what it added to the process, and the CPU time that the seconds' batches and
    // the judge took. Without steps, a batch still has its first event, which is a counter's.
    let run = |is_judged: bool| {
        let (store, before, mut seconds) = (Store::without_history(), mebibytes(), 0.0);
        for at in 0..TICKS {
            let now = start + Duration::from_secs(10 * at as u64);
            let traffic = || {
                (identities.iter().enumerate())
                    .map(|(service, of)| (of, &ticks[(at + service) % TICKS]))
            };
            traffic().for_each(|(identity, (series, _))| store.record(identity, series, now));
            let begun = cpu_seconds();
            for second in 0..10 {
                for (identity, (_, batches)) in traffic() {
                    // A real batch has just been decoded, and so is in the CPU's cache.
                    let batch = std::hint::black_box(batches[second].clone());
                    store.record(identity, if is_judged { &batch } else { &batch[..1] }, now);
                }
            }
            if is_judged {
                store.tick(now);
            }
            seconds += cpu_seconds() - begun;
        }
        let added = mebibytes() - before;
        (store, added, seconds)
    };
    let (_counting, counted, counting) = run(false);
    let (store, judged, judging) = run(true);
    let seconds = judging - counting;

    let all = store.incidents();
    let is_judged = |note: &&String| note.contains("were judged");
    assert_eq!(all.notes.iter().filter(is_judged).count(), SERVICES);
    assert!(all.incidents.iter().all(|of| of.kind != Kind::Slower));
    let steps: usize = ticks
        .iter()
        .flat_map(|(_, seconds)| seconds)
        .map(|batch| batch.len() - 1)
        .sum();
    let (cores, each) = (
        seconds / (10 * TICKS) as f64,
        (judged - counted) * 1024.0 / SERVICES as f64,
    );
    println!(
        "{SERVICES} services with {} steps a second each: {:.2}% of a core, and {each:.0} KiB each",
        steps / (10 * TICKS),
        100.0 * cores,
    );
    check("CPU / 1% of a core", cores / 0.01, ..1.0)
        & check("memory / 100 KiB", each / 100.0, ..1.0)
}

/// A cluster's churn brings many identities of one name.
fn many_identities() -> bool {
    let seconds_each = |count: usize| {
        let (store, now) = (Store::with_room_for(100 * count), SystemTime::now());
        let event = [Event::Count(Counter::Tokens(TokenType::Output), 1)];
        let named = |at: usize| {
            Identity::default()
                .with_service("chat")
                .with_version(&at.to_string())
        };
        let identities = Vec::from_iter((0..count).map(named));
        let begun = std::time::Instant::now();
        (identities.iter()).for_each(|identity| store.record(identity, &event, now));
        begun.elapsed().as_secs_f64() / count as f64
    };
    let best = |count| {
        (0..5)
            .map(|_| seconds_each(count))
            .fold(f64::INFINITY, f64::min)
    };
    check(
        "admitting each of 20,000 identities / of 5,000",
        best(20_000) / best(5000),
        ..2.0,
    )
}

fn write_log(path: &Path, hours: f64) {
    let mut out = BufWriter::new(std::fs::File::create(path).unwrap());
    let header = "start,seconds,prefill_sequences,prefill_tokens,prefill_context,decode_sequences,decode_context";
    writeln!(out, "{header}").unwrap();
    let mut time = 0.0;
    for TimedStep {
        shape, duration, ..
    } in steps()
    {
        let (start, seconds) = (1.8e9 + time, duration.as_secs_f64());
        let prefill = format!("{},{},0", shape.prefill_sequences, shape.prefill_tokens);
        let decode = format!("{},{}", shape.decode_sequences, shape.decode_context);
        writeln!(out, "{start:.6},{seconds:.6},{prefill},{decode}").unwrap();
        time += seconds;
        if time > hours * 3600.0 {
            return out.flush().unwrap();
        }
    }
}

fn a_days_log() -> bool {
    let folder = tempfile::tempdir().unwrap();
    let [hours, day] = ["hours.csv", "day.csv"].map(|name| folder.path().join(name));
    write_log(&hours, 3.0);
    write_log(&day, 24.0);
    let judge = |path: &Path| {
        let mut judge = StepLogJudge::default();
        let add = |row: &step_log::Row| {
            judge
                .add(("log", None), row.start, row.seconds, row.shape)
                .unwrap()
        };
        step_log::read(path, add).unwrap();
        assert!(judge.finish().notes[0].contains("were judged"));
    };
    let peak_after = |path: &Path| {
        judge(path);
        process::peak_mebibytes(std::process::id())
    };
    let peaks = [peak_after(&hours), peak_after(&day)];

    let (mut rows, mut best) = (0, [f64::INFINITY; 2]);
    for _ in 0..5 {
        let begun = cpu_seconds();
        rows = 0;
        step_log::read(&day, |row| {
            rows += usize::from(std::hint::black_box(row).seconds > 0.0)
        })
        .unwrap();
        let parsed = cpu_seconds();
        judge(&day);
        best = [
            best[0].min(parsed - begun),
            best[1].min(cpu_seconds() - parsed),
        ];
    }
    println!(
        "a day of {rows} steps: parsed in {:.2} s, and judged in {:.2} s",
        best[0], best[1]
    );
    println!(
        "peak memory: {:.1} MiB for three hours, and {:.1} MiB for the day",
        peaks[0], peaks[1]
    );
    check("judging / parsing", best[1] / best[0], ..2.0)
        & check(
            "memory for a day / for three hours",
            peaks[1] / peaks[0],
            ..1.1,
        )
}

fn main() -> ExitCode {
    // The log comes first, since its memory is read as the process's peak.
    ExitCode::from(u8::from(
        !(a_days_log() & many_services() & many_identities()),
    ))
}
