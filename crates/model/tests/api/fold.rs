//! Which parts of a name fold away, and which stay.

use std::borrow::Cow;

use inferometer_model::fold;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

#[test]
fn ids_counters_and_shapes_fold_away() {
    for (name, folded) in [
        ("aten::mm, seq = 3, op_id = 7", "aten::mm"),
        ("aten::mm, op_id = 7, sizes = [[2, 3], []]", "aten::mm"),
        ("ProfilerStep#12", "ProfilerStep"),
        ("worker#3.forward", "worker#*.forward"),
        (" Req 1a2b3c4d", "Req"),
        (" Req deadbeef", "Req"),
        ("decode Req 12345678", "decode Req"),
        ("Tokenizer(host:0a1b2c3d | pid:77)", "Tokenizer"),
        (
            "Scheduler [TP 0] (host:unknown | pid:7)",
            "Scheduler [TP 0]",
        ),
        (
            "load 123e4567-e89b-12d3-a456-426614174000 now",
            "load * now",
        ),
        ("load ABCDEFAB-CDEF-ABCD-EFAB-CDEFABCDEFAB", "load *"),
        ("cache:9f86d081884c7d65", "cache:*"),
        ("free 0x7f3a00", "free *"),
        ("chatcmpl-9sXk2LmQ7pRtYvB3nZ", "chatcmpl-*"),
        ("GET /v1/items/123", "GET /v1/items/*"),
        ("GET /v1/items/7/parts/8", "GET /v1/items/*/parts/*"),
        ("GET /search?q=my prompt", "GET /search"),
        ("request_12345", "request_*"),
        ("Request-7", "Request-*"),
        ("req42", "req*"),
        ("upload_1734567890.25", "upload_*"),
        ("step[DECODE bs=32]", "step[DECODE bs=*]"),
        ("step[EXTEND bs=1 toks=512]", "step[EXTEND bs=* toks=*]"),
        ("sample t=0.7 k=-1 of=8x128", "sample t=* k=-* of=*"),
        ("matmul [32, 4096]", "matmul [*]"),
        ("mm([8, 16], [16x4])", "mm([*], [*])"),
        ("prefill 512 tokens", "prefill * tokens"),
        ("步骤 17", "步骤 *"),
        (
            "[Executor] _forward_step 17: 0 ctx reqs, 32 gen reqs",
            "[Executor] _forward_step",
        ),
        (
            "[Executor] _forward_step: 1 ctx reqs, 0 gen reqs",
            "[Executor] _forward_step",
        ),
        (
            "execute_context_0(0)_generation_32(32)",
            "execute_context_generation",
        ),
        (
            "execute_64_context_0(sq0sk0)_generation_64(sq64sk9120)",
            "execute_context_generation",
        ),
    ] {
        assert_eq!(fold(name), folded, "{name}");
    }
}

#[test]
fn digits_that_are_meaning_stay_and_nothing_is_copied() {
    for name in [
        "conv2d",
        "conv 3x3",
        "fp16_gemm",
        "sha256",
        "ed25519",
        "h2d",
        "llama3",
        "POST /v1/chat",
        "HTTP/1.1 GET",
        "top_k",
        "chat gpt-4o",
        "chat gpt-4o-2024-08-06",
        "chat claude-3-5-sonnet-20241022",
        "chat meta-llama/Llama-3.1-8B-Instruct",
        "sm90_xmma_gemm_128x128",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n",
        "ampere_fp16_s16816gemm_fp16_256x128_ldg8",
        "triton_poi_fused_add_12",
        "elementwise_kernel<128, 4, float>(int)",
        "model.layers.12.mlp",
        "layer 12",
        "Req validation",
        "is it cached?",
        "",
    ] {
        assert!(
            matches!(fold(name), Cow::Borrowed(same) if same == name),
            "{name} became {}",
            fold(name)
        );
    }
}

#[test]
fn a_counter_has_one_name_from_its_first_value() {
    for counter in (0..12_000).chain([u64::MAX]) {
        assert_eq!(fold(&format!("request_{counter}")), "request_*");
        assert_eq!(fold(&format!("GET /items/{counter}")), "GET /items/*");
    }
}

/// At quadratic cost this would take hours.
#[test]
fn a_long_run_of_any_one_pattern_is_folded() {
    for unit in ["[", "(1,", "1.", "a1 ", "f16", ", ", "#1", "req_"] {
        let name = unit.repeat((1 << 18) / unit.len()) + "1";
        assert!(fold(&name).len() <= name.len());
    }
}

fn names() -> impl Strategy<Value = String> {
    let piece = "[ ,=#/?.:_x*()\\[\\]é-]|[0-9]{1,6}|[0-9a-f]{4,8}|req|Req |layer|bf16|0x|20241022\
                 |, seq = |\\(host:|execute_context_|\\)_generation_|\\[Executor\\] _forward_step\
                 |123e4567-e89b-12d3-a456-426614174000";
    prop::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn a_second_fold_changes_nothing(name in names()) {
        let once = fold(&name);
        prop_assert_eq!(fold(&once), once.clone());
        prop_assert_eq!(once.is_empty(), name.trim().is_empty());
    }
}
