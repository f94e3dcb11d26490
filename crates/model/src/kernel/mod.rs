//! Gives GPU kernels short, readable names that are still distinct.

mod fingerprint;
mod syntax;

use std::{borrow::Cow, fmt, sync::Arc};

use cpp_demangle::{DemangleOptions, Symbol};

use crate::Name;
use syntax::{Function, Node};

/// The longest name of a kernel, with its hash.
const MAX_LEN: usize = 68;
const HASH_LEN: usize = "~0123abcd".len();

/// Longer names are cut without being parsed. Real ones reach about 5,000 bytes.
const MAX_PARSED_LEN: usize = 64 * 1024;

/// The most bytes of a whole name that are kept to be shown.
const MAX_FULL_LEN: usize = 8 * 1024;

/// Parts of the names of kernels that only run the functor they are given.
const WRAPPERS: &[&str] = &["elementwise_kernel", "multi_tensor_apply_kernel"];
const WRAPPERS_BY_NAME: &[&str] = &["reduce_kernel", "index_put_kernel"];

/// Entry points of CUTLASS and Composable Kernel, whose own names say nothing.
const ENTRY_POINTS: &[&str] = &["Kernel", "Kernel2", "device_kernel", "kentry"];

/// Templates that only adapt a functor to a wrapper, and are skipped in the search for its name.
const ADAPTERS: &[&str] = &[
    "AUnaryFunctor",
    "Array",
    "BFloat16",
    "BUnaryFunctor",
    "BinaryFunctor",
    "Float8_",
    "Half",
    "OpaqueType",
    "ReduceOp",
    "TensorListMetadata",
    "TensorListScalarListMetadata",
    "array",
    "complex",
    "enable_sm",
    "func_wrapper_t",
    "gpu_index_kernel",
    "gpu_kernel_impl",
];

/// Libraries and collectives, in lower case and without underscores.
const COMMUNICATION: &[&str] = &[
    "allgather",
    "allreduce",
    "alltoall",
    "crossdevicereduce",
    "deepep",
    "msccl",
    "nccl",
    "nvshmem",
    "quickreduce",
    "rccl",
    "reducescatter",
    "rocshmem",
];

/// The `op` label of a kernel, from its mangled or demangled name.
///
/// A short, plain name stays as it is. Any other keeps its function's name, and the functor's if
/// the function is a generic wrapper, and ends in a hash of the whole signature.
///
/// ```
/// use inferometer_model::kernel_name;
///
/// assert_eq!(&*kernel_name("ampere_sgemm_32x128_nn"), "ampere_sgemm_32x128_nn");
/// assert!(kernel_name("_ZN4vllm8rms_normIfEEvPT_").starts_with("vllm::rms_norm~"));
/// ```
pub fn kernel_name(full: &str) -> Name {
    let full = &*signature(full);
    if full.len() <= MAX_LEN && !full.contains('(') {
        return Name::new(full);
    }
    let nodes = (full.len() <= MAX_PARSED_LEN)
        .then(|| syntax::parse(full))
        .flatten();
    match nodes.as_deref().and_then(Function::find) {
        Some(function) => {
            format!("{}~{:08x}", readable(&function), fingerprint::of(&function)).into()
        }
        None if full.len() <= MAX_LEN => Name::new(full),
        None => Name::shorten(full, MAX_LEN).into(),
    }
}

/// The demangled name that a kernel's `label` is short for, unless that is the whole of it.
pub fn full_kernel_name(full: &str, label: &str) -> Option<Arc<str>> {
    let full = signature(full);
    (full != label).then(|| bounded_full_name(&full))
}

pub(crate) fn bounded_full_name(full: &str) -> Arc<str> {
    full[..full.floor_char_boundary(MAX_FULL_LEN)].into()
}

fn signature(full: &str) -> Cow<'_, str> {
    // AMD's tools name a kernel by its descriptor's symbol.
    let full = full.trim();
    let suffix = [".kd", " [clone .kd]", " (.kd)"]
        .iter()
        .find_map(|kd| full.strip_suffix(kd));
    let full = suffix.unwrap_or(full);
    demangle(full).map_or(full.into(), Cow::Owned)
}

/// Whether a kernel moves data between GPUs: NCCL, RCCL, NVSHMEM, DeepEP and the engines' own
/// collectives. It takes the full name or the one from [`kernel_name`].
pub fn is_communication(name: &str) -> bool {
    // The short name has no parameters, whose types say nothing of what a kernel does.
    let name = kernel_name(name);
    let name = name.as_bytes();
    let starts_word = |&at: &usize| {
        at == 0 || !name[at - 1].is_ascii_alphabetic() || name[at].is_ascii_uppercase()
    };
    (0..name.len()).filter(starts_word).any(|at| {
        let rest = name[at..]
            .iter()
            .filter(|&&byte| byte != b'_')
            .map(u8::to_ascii_lowercase);
        COMMUNICATION
            .iter()
            .any(|word| rest.clone().take(word.len()).eq(word.bytes()))
    })
}

fn demangle(symbol: &str) -> Option<String> {
    /// Limits the demangler's output: back-references let a short symbol expand enormously.
    struct Bounded(String);

    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() > MAX_PARSED_LEN {
                Err(fmt::Error)
            } else {
                Ok(())
            }
        }
    }

    if !symbol.starts_with("_Z") || symbol.len() > MAX_PARSED_LEN {
        return None;
    }
    let mut text = Bounded(String::new());
    let symbol = Symbol::new(symbol).ok()?;
    symbol
        .structured_demangle(&mut text, &DemangleOptions::new())
        .ok()?;
    Some(text.0)
}

fn readable(function: &Function<'_>) -> String {
    const ROOM: usize = MAX_LEN - HASH_LEN;
    let cut = |text: &str, len| text[..text.floor_char_boundary(len)].to_owned();
    let name = function.name;
    let functor = || {
        function
            .arguments
            .iter()
            .find_map(|argument| functor(argument))
    };

    if let Some(functor) = ENTRY_POINTS.contains(&name).then(functor).flatten() {
        return cut(functor, ROOM);
    }
    let is_wrapper =
        WRAPPERS.iter().any(|part| name.contains(part)) || WRAPPERS_BY_NAME.contains(&name);
    if let Some(functor) = is_wrapper.then(functor).flatten() {
        let functor = cut(functor, ROOM - "elementwise_kernel<>".len());
        let fits = name.len() + functor.len() + 2 <= ROOM;
        let name = if fits {
            name.into()
        } else {
            cut(&name.replace("_kernel", ""), ROOM - functor.len() - 2)
        };
        return format!("{name}<{functor}>");
    }
    // The library's name helps, except for PyTorch's, which most kernels would carry.
    let library = function.namespaces().find(|&space| space != "internal");
    match library.filter(|&library| library != "at" && library.len() + 2 + name.len() <= ROOM) {
        Some(library) => format!("{library}::{name}"),
        None => cut(name, ROOM),
    }
}

/// The first name in a template argument that says what is computed.
fn functor<'a>(nodes: &[Node<'a>]) -> Option<&'a str> {
    nodes.iter().enumerate().find_map(|(at, node)| match node {
        Node::Word(word) => {
            let is_namespace = nodes.get(at + 1) == Some(&Node::Scope);
            let is_adapter = ADAPTERS.iter().any(|adapter| word.starts_with(adapter));
            (!is_namespace && !is_adapter && syntax::is_identifier(word)).then_some(*word)
        }
        Node::Group(b'<', arguments) => arguments.iter().find_map(|argument| functor(argument)),
        _ => None,
    })
}
