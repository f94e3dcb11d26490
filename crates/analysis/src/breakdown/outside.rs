//! The spans that engines are known to open around a whole request, or around their start-up.

/// The spans that vLLM opens while it starts.
const START_UP: &[&str] = &[
    "API server setup",
    "Allocate KV cache",
    "AsyncMPClient init",
    "Capture model",
    "Compile graph",
    "CuTeDSL warmup",
    "DeepGemm warmup",
    "Download weights - HF",
    "EngineCoreProc init",
    "Executor init",
    "Inductor compilation",
    "Init device",
    "Initialize model",
    "Load model",
    "Load weights",
    "Loading (CPU)",
    "Loading (GPU)",
    "Overall Loading",
    "Prepare model",
    "SyncMPClient init",
    "Warmup (CPU)",
    "Warmup (GPU)",
    "Worker init",
];

/// Whether an op of this name is a whole request or an engine's start-up work.
pub fn is_request_or_start_up(op: &str) -> bool {
    // SGLang puts the server's role before `Req` where prefill and decode are disaggregated.
    let is_request = op == "llm_request" || op == "Req" || op.ends_with(" Req");
    is_request || START_UP.contains(&op)
}
