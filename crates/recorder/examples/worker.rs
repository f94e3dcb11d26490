//! A worker that serves one request and exits. Its totals reach `inferometer serve` as it does.
//!
//! ```sh
//! OTEL_SERVICE_NAME=worker cargo run -p inferometer-recorder --example worker
//! ```

use inferometer_recorder::{self as recorder, EventType, Gpu, Op, Phase, RequestKind, Step, span};

fn main() {
    recorder::start();
    let chat = RequestKind::new("chat", "example");
    let load = Op::new("load_prompt", EventType::H2h, Gpu::None);

    let mut request = chat.start();
    let prompt = {
        let mut copy = load.start();
        let prompt = b"one token a byte".to_vec();
        copy.set_bytes(prompt.len() as u64);
        prompt
    };
    load.allocate(prompt.len() as u64);
    request.input_tokens(prompt.len() as u32);

    let mut reply = String::new();
    for byte in &prompt[..3] {
        let _step = Step::start(Phase::Decode, 1);
        let _span = span!("sample");
        reply.push(byte.to_ascii_uppercase().into());
        request.token();
    }
    request.finish();
    println!("{reply}");
}
