//! The calls of `nvToolsExt.h`, under the ids that `nvtxTypes.h` gives them.

use std::ffi::{c_char, c_int, c_uint};

use libc::wchar_t;

use super::message::{Attributes, Message};
use super::names::{self, Domain, Meaning};
use super::{detached, stack};

const DEFAULT: Domain = Domain::DEFAULT;

/// Defines a module's calls, each behind the panic guard, and lists them by id.
macro_rules! module {
    ($table:ident: $(
        $id:literal fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block
    )+) => {
        $(unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            crate::guard(Default::default(), || {
                // SAFETY: NVTX has its clients pass pointers that are null or valid for the call.
                #[allow(unused_unsafe, reason = "some calls take no pointer")]
                unsafe { $body }
            })
        })+

        pub(super) const $table: &[(c_uint, *const ())] = &[$(($id, $name as *const ())),+];
    };
}

module! { CORE:
    1 fn mark_ex(event: *const Attributes) { mark(DEFAULT, Message::of(event)) }
    2 fn mark_a(text: *const c_char) { mark(DEFAULT, Message::narrow(text)) }
    3 fn mark_w(text: *const wchar_t) { mark(DEFAULT, Message::wide(text)) }
    4 fn start_ex(event: *const Attributes) -> u64 { start(DEFAULT, Message::of(event)) }
    5 fn start_a(text: *const c_char) -> u64 { start(DEFAULT, Message::narrow(text)) }
    6 fn start_w(text: *const wchar_t) -> u64 { start(DEFAULT, Message::wide(text)) }
    7 fn end(id: u64) { detached::end(id) }
    8 fn push_ex(event: *const Attributes) -> c_int { push(DEFAULT, Message::of(event)) }
    9 fn push_a(text: *const c_char) -> c_int { push(DEFAULT, Message::narrow(text)) }
    10 fn push_w(text: *const wchar_t) -> c_int { push(DEFAULT, Message::wide(text)) }
    11 fn pop() -> c_int { stack::pop(DEFAULT) }
}

module! { CORE2:
    1 fn mark_in(domain: Domain, event: *const Attributes) { mark(domain, Message::of(event)) }
    2 fn start_in(domain: Domain, event: *const Attributes) -> u64 {
        start(domain, Message::of(event))
    }
    3 fn end_in(_domain: Domain, id: u64) { detached::end(id) }
    4 fn push_in(domain: Domain, event: *const Attributes) -> c_int {
        push(domain, Message::of(event))
    }
    5 fn pop_in(domain: Domain) -> c_int { stack::pop(domain) }
    10 fn register_a(domain: Domain, text: *const c_char) -> u64 {
        names::register(domain, Message::narrow(text))
    }
    11 fn register_w(domain: Domain, text: *const wchar_t) -> u64 {
        names::register(domain, Message::wide(text))
    }
    12 fn create_domain_a(name: *const c_char) -> Domain { Domain::named(Message::narrow(name)) }
    13 fn create_domain_w(name: *const wchar_t) -> Domain { Domain::named(Message::wide(name)) }
}

fn mark(domain: Domain, message: Message<'_>) {
    if let Some(op) = Meaning::of(domain, message).op {
        op.instant("");
    }
}

fn start(domain: Domain, message: Message<'_>) -> u64 {
    detached::start(Meaning::of(domain, message))
}

fn push(domain: Domain, message: Message<'_>) -> c_int {
    stack::push(domain, Meaning::of(domain, message))
}
