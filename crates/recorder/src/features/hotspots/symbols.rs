//! Turns addresses into functions and source lines.

use std::collections::HashMap;
use std::{ffi::c_void, sync::Arc};

use super::libraries;

/// A function, or one of its lines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Place {
    pub(super) function: Arc<str>,
    pub(super) file: Option<Arc<str>>,
    pub(super) line: Option<u32>,
    /// In Rust's standard library or the C library.
    pub(super) in_runtime: bool,
}

/// The places of the addresses seen so far.
#[derive(Default)]
pub(super) struct Symbols(HashMap<usize, Vec<Place>>);

impl Symbols {
    /// The places of a stack, innermost first. An address has several if code was inlined there.
    pub(super) fn places(&mut self, addresses: &[usize]) -> Vec<Place> {
        let mut places = Vec::new();
        for &address in addresses {
            places.extend_from_slice(self.0.entry(address).or_insert_with(|| resolve(address)));
        }
        places
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        backtrace::clear_symbol_cache();
    }
}

/// What was inlined at `address`, and then the function that holds it. Inlined code of the standard
/// library counts as the line that used it: nobody can act on time in `wrapping_mul`.
fn resolve(address: usize) -> Vec<Place> {
    let code = (libraries::loaded().into_iter()).find(|code| code.addresses.contains(&address));
    let in_c_runtime = code.as_ref().is_some_and(|code| !code.is_safe_to_unwind());
    let mut places = Vec::new();
    backtrace::resolve(address as *mut c_void, |symbol| {
        let Some(function) = symbol.name().map(|name| format!("{name:#}")) else {
            return;
        };
        let file = symbol.filename().map(|file| file.to_string_lossy());
        places.push(Place {
            in_runtime: in_c_runtime || in_rust_runtime(&function, file.as_deref()),
            function: function.into(),
            file: file.map(Into::into),
            line: symbol.lineno().filter(|&line| line > 0),
        });
    });
    let holder = places.pop().unwrap_or_else(|| Place {
        function: match code.as_ref().map(|code| code.library.as_str()) {
            Some("") => "[program]".into(),
            Some(library) => format!("[{library}]").into(),
            None => "[unknown]".into(),
        },
        file: None,
        line: None,
        in_runtime: in_c_runtime,
    });
    places.retain(|inlined| !inlined.in_runtime);
    places.push(holder);
    places
}

/// The standard library's files are under `/rustc/`, or under `rustlib` if `rust-src` is installed.
fn in_rust_runtime(function: &str, file: Option<&str>) -> bool {
    match file {
        Some(file) => file.starts_with("/rustc/") || file.contains("/rustlib/src/rust/library/"),
        None => {
            let root = function.trim_start_matches('<').split("::").next();
            matches!(
                root,
                Some("std" | "core" | "alloc" | "__rust_try" | "_start" | "main")
            )
        }
    }
}
