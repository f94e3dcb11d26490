//! Folds the ids, counters and shapes out of a name, so that every call of an op has one name.
//!
//! Known suffixes are cut off first. Each varying part of the rest is replaced by `*` and not
//! removed, so no two words become neighbours and folding a second time changes nothing.

use std::{borrow::Cow, ops::Range};

/// A number after these words is unbounded, as in `request_7`, so it is folded.
const COUNTED: &[&str] = &[
    "batch",
    "call",
    "chatcmpl",
    "chunk",
    "cmpl",
    "epoch",
    "id",
    "item",
    "iter",
    "iteration",
    "job",
    "msg",
    "pid",
    "req",
    "request",
    "resp",
    "rid",
    "run",
    "seq",
    "session",
    "step",
    "task",
    "thread",
    "tid",
    "trace",
    "user",
];

/// A number after these words has few values, as in `layer 7`, so it is kept.
const INDEXED: &[&str] = &[
    "block", "device", "dp", "expert", "gpu", "http", "layer", "level", "phase", "pp", "rank",
    "stage", "stream", "tp",
];

/// Where PyTorch's arguments, and SGLang's host and pid, begin.
const SUFFIXES: &[&str] = &[", seq = ", ", op_id = ", ", sizes = ", "(host:"];

/// `name` without the ids, counters and shapes in it. Digits that are part of its meaning stay.
///
/// It takes linear time, and allocates only to write a `*`. Folding twice changes nothing more.
///
/// ```
/// use inferometer_model::fold;
///
/// assert_eq!(fold("aten::mm, seq = 3, op_id = 7"), "aten::mm");
/// assert_eq!(fold("GET /v1/items/123"), "GET /v1/items/*");
/// assert_eq!(fold("fp16_gemm_128x128"), "fp16_gemm_128x128");
/// ```
pub fn fold(name: &str) -> Cow<'_, str> {
    let name = name.trim();
    let is_plain = |byte: u8| !byte.is_ascii_digit() && !b" (?".contains(&byte);
    if name.bytes().all(is_plain) {
        return Cow::Borrowed(name);
    }
    let name = without_request_id(without_ordinal(without_suffix(name)));
    step_mark(name).map_or_else(|| mask(name), Cow::Borrowed)
}

fn without_suffix(name: &str) -> &str {
    let mut in_path = false;
    for (at, byte) in name.bytes().enumerate().skip(1) {
        let starts_here = match byte {
            b',' | b'(' => SUFFIXES.iter().any(|suffix| name[at..].starts_with(suffix)),
            b'?' => in_path,
            _ => false,
        };
        if starts_here {
            return name[..at].trim_end();
        }
        in_path |= byte == b'/' || name.starts_with('/');
    }
    name
}

/// Removes the `#12` of `ProfilerStep#12`.
fn without_ordinal(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match stem.strip_suffix('#') {
        Some(rest) if stem.len() < name.len() && !rest.is_empty() => rest.trim_end(),
        _ => name,
    }
}

/// SGLang's `decode Req 1a2b3c4d`, which ends in the start of an id that a client may choose.
fn without_request_id(name: &str) -> &str {
    let is_id_char = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    let (stem, id) = name.split_at(name.trim_end_matches(is_id_char).len());
    let is_role = |role: &str| role.trim_end().bytes().all(|b| b.is_ascii_lowercase());
    let is_id = || has_digit(id) || (id.len() == 8 && is_hex(id));
    if stem.strip_suffix("Req ").is_some_and(is_role) && is_id() {
        stem.trim_end()
    } else {
        name
    }
}

/// TensorRT-LLM and vLLM describe the whole batch in a step's name.
fn step_mark(name: &str) -> Option<&'static str> {
    const TENSORRT_LLM: &str = "[Executor] _forward_step";
    if let Some(rest) = name.strip_prefix(TENSORRT_LLM) {
        return rest.starts_with([' ', ':']).then_some(TENSORRT_LLM);
    }
    let rest = name.strip_prefix("execute_")?;
    let is_vllm = rest.contains("context_") && rest.contains(")_generation_");
    is_vllm.then_some("execute_context_generation")
}

fn mask(name: &str) -> Cow<'_, str> {
    let mut masked = String::new();
    let (mut at, mut copied) = (0, 0);
    while let Some(&byte) = name.as_bytes().get(at) {
        let (varying, end) = match byte {
            b'[' | b'(' => shape(name, at + 1),
            _ if byte.is_ascii_alphanumeric() => word(name, at),
            _ => (None, at + 1),
        };
        if let Some(Range { start, end }) = varying {
            masked.reserve(name.len() - copied);
            masked.push_str(&name[copied..start]);
            masked.push('*');
            copied = end;
        }
        at = end;
    }
    if masked.is_empty() {
        return Cow::Borrowed(name);
    }
    Cow::Owned(masked + &name[copied..])
}

/// The range to replace, if any, and the offset at which to continue.
type Found = (Option<Range<usize>>, usize);

/// The inside of `[32, 4096]` or `(8)`.
fn shape(name: &str, start: usize) -> Found {
    let end = skip(name, start, |b| b.is_ascii_digit() || b", x-".contains(&b));
    if name[end..].starts_with([']', ')']) && has_digit(&name[start..end]) {
        (Some(start..end), end)
    } else {
        (None, start)
    }
}

/// A run of letters and digits, a number with dots in it, or a UUID.
fn word(name: &str, start: usize) -> Found {
    const UUID_LEN: usize = 36;
    let word_end = |start| skip(name, start, |b| b.is_ascii_alphanumeric());
    let mut end = word_end(start);
    if end - start == 8 && name.get(start..start + UUID_LEN).is_some_and(is_uuid) {
        let end = word_end(start + UUID_LEN);
        return (Some(start..end), end);
    }
    let letters_end = skip(name, start, |b| b.is_ascii_alphabetic());
    if letters_end == end {
        return (None, end);
    }

    let is_number = is_digits(&name[start..end]);
    while is_number && name[end..].starts_with('.') && is_digits(&name[end + 1..word_end(end + 1)])
    {
        end = word_end(end + 1);
    }
    let (before, text, after) = (&name[..start], &name[start..end], &name[end..]);
    let varying = if is_number {
        number_varies(before, text, after).then_some(start..end)
    } else if is_id(before, text) {
        Some(start..end)
    } else {
        let is_counted =
            is_digits(&name[letters_end..end]) && is_in(COUNTED, &name[start..letters_end]);
        is_counted.then_some(letters_end..end)
    };
    (varying, end)
}

fn number_varies(before: &str, number: &str, after: &str) -> bool {
    let previous = previous_word(before);
    let ends_field = after.is_empty() || after.starts_with([' ', '/', ':']);
    let is_field = (before.is_empty() || before.ends_with([' ', '/'])) && ends_field;
    // Models are named `claude-3-5-sonnet-20241022`.
    let is_date = before.ends_with('-') && number.len() == 8 && number.starts_with("20");
    let is_long = !is_date && number.split('.').any(|digits| digits.len() >= 5);
    is_long
        || is_value(before)
        || is_in(COUNTED, previous)
        || (is_field && !is_in(INDEXED, previous))
}

/// Whether a word that mixes letters and digits is an id.
fn is_id(before: &str, word: &str) -> bool {
    let is_counted = || is_in(COUNTED, previous_word(before));
    let is_address = |digits: &str| digits.len() >= 4 && is_hex(digits);
    if is_hex(word) {
        (word.len() >= 8 || (word.len() >= 4 && is_counted())) && !is_float_types(word)
    } else {
        word.strip_prefix("0x").is_some_and(is_address)
            || (word.len() >= 16 && is_counted())
            || (is_value(before) && word.split('x').all(is_digits))
    }
}

fn is_value(before: &str) -> bool {
    let marks = ["=", "= ", "=-", "= -", "#"];
    marks.iter().any(|mark| before.ends_with(mark))
}

/// The last word of `before`, if exactly one separator follows it. Otherwise it is empty.
fn previous_word(before: &str) -> &str {
    let Some(rest) = before.strip_suffix([' ', '_', '-', ':', '.', '/']) else {
        return "";
    };
    let stem = rest.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
    &rest[stem.len()..]
}

/// Whether `word` is a run of float types such as `bf16bf16`, which only looks like a hex id.
fn is_float_types(mut word: &str) -> bool {
    let types = ["bf16", "f16", "f32", "f64", "f8"];
    while let Some(rest) = types.iter().find_map(|name| word.strip_prefix(name)) {
        word = rest;
    }
    word.is_empty()
}

fn is_uuid(text: &str) -> bool {
    text.bytes().enumerate().all(|(at, byte)| match at {
        8 | 13 | 18 | 23 => byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    })
}

fn is_in(words: &[&str], word: &str) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

/// The end of the run of bytes from `start` that `accepts` takes.
fn skip(text: &str, start: usize, accepts: impl Fn(u8) -> bool) -> usize {
    let run = text.as_bytes()[start..].iter();
    start + run.take_while(|&&byte| accepts(byte)).count()
}
