//! Tells attention's ops from the others. It is the only work whose time follows the context.

/// What the names of attention's kernels and modules contain, in vLLM, SGLang and TensorRT-LLM.
const NAMES: [&str; 8] = [
    "attn",
    "attention",
    "flash",
    "mha",
    "mla",
    "xqa",
    "paged",
    "sdpa",
];

/// The projections around attention often carry its name, as in `self_attn.o_proj`.
pub(crate) fn is_attention(op: &str) -> bool {
    let op = op.to_ascii_lowercase();
    NAMES.iter().any(|name| op.contains(name)) && !op.contains("proj")
}
