//! The worker of `scripts/soak`. It serves ten requests a second for as long as it is told, and
//! after each prints its own count of its work, which owes nothing to the recorder.
//!
//! ```sh
//! cargo run -p inferometer-recorder --example soak_worker -- SECONDS OP_NAME EVENT_TYPE FIRST_CALLS
//! ```

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, thread};

use inferometer_recorder::{self as recorder, EventType, Gpu, Op, Phase, RequestKind, Step};

const TOKENS_PER_REQUEST: u64 = 10;
const CALLS_PER_TOKEN: u64 = 100;
const STEPS_PER_SLOW_STEP: u64 = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let [seconds, name, event_type, first_calls] = &Vec::from_iter(env::args().skip(1))[..] else {
        return Err("usage: soak_worker SECONDS OP_NAME EVENT_TYPE FIRST_CALLS".into());
    };
    let end = Instant::now() + Duration::try_from_secs_f64(seconds.parse()?)?;
    let event_type: EventType = event_type.parse()?;

    recorder::start();
    let chat = RequestKind::new("chat", "soak");
    let op = Op::new(name, event_type, Gpu::None);

    let (mut tokens, mut calls, mut slow_steps) = (0, 0, 0);
    for _ in 0..first_calls.parse::<u64>()? {
        op.time(|| calls += 1);
    }
    let mut serve = || {
        let mut request = chat.start();
        for _ in 0..TOKENS_PER_REQUEST {
            thread::sleep(Duration::from_millis(10));
            for _ in 0..CALLS_PER_TOKEN {
                op.time(|| calls += 1);
            }
            request.token();
            tokens += 1;

            // A step's time is given, so that a busy machine cannot add slow steps of its own.
            let is_slow = tokens % STEPS_PER_SLOW_STEP == 0;
            let millis = if is_slow { 50 } else { 5 };
            Step::record(Phase::Decode, 1, Duration::from_millis(millis));
            slow_steps += u64::from(is_slow);
        }
        request.finish();
        println!("book {calls} {tokens} {slow_steps}");
    };
    // A thread for each request, as the recorder must hand the cells of one on to the next.
    // There is at least one, though starting on a busy machine may take all of a short life.
    loop {
        thread::scope(|scope| _ = scope.spawn(&mut serve));
        if Instant::now() >= end {
            return Ok(());
        }
    }
}
