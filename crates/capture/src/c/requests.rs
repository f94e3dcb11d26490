//! Requests and their tokens.

use std::{borrow::Cow, ffi::c_char};

use inferometer_recorder::{Request, RequestKind, is_enabled};

use super::call;
use super::open::{self, Open};
use crate::handles::Handles;
use crate::nvtx::read_name;

/// OpenTelemetry's `error.type` for an error of no known class.
const OTHER_ERROR: &str = "_OTHER";

static KINDS: Handles<RequestKind> = Handles::new();

/// What requests ask for and who serves them. It is valid for the life of the process, and in
/// forked children.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct inferometer_request_kind_t {
    pub(super) id: u64,
}

/// One request, from its arrival to its last token. It is valid until it is ended, on any thread.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct inferometer_request_t {
    pub(super) id: u64,
}

impl inferometer_request_t {
    fn update(self, change: impl FnOnce(&mut Request)) {
        call(|| {
            open::update(self.id, |open| {
                if let Open::Request(request) = open {
                    change(request);
                }
            });
        });
    }

    fn end(self, how: impl FnOnce(Request)) {
        call(|| {
            if let Some(Open::Request(request)) = open::end(self.id) {
                how(request);
            }
        });
    }
}

/// # Safety
/// `text` is null, or ends in a zero and outlives the result.
unsafe fn read_optional<'a>(text: *const c_char) -> Cow<'a, str> {
    if text.is_null() {
        return Cow::default();
    }
    // SAFETY: the caller's promise.
    unsafe { read_name(text) }
}

/// Finds or registers a kind of request, such as "chat" from "my-engine". A null or empty name is
/// left out. This takes a lock, so keep the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferometer_request_kind(
    operation: *const c_char,
    provider: *const c_char,
) -> inferometer_request_kind_t {
    call(|| {
        // SAFETY: the header asks for null or strings that end in a zero.
        let (operation, provider) = unsafe { (read_optional(operation), read_optional(provider)) };
        let id = KINDS.handle(RequestKind::new(&operation, &provider));
        inferometer_request_kind_t { id }
    })
}

/// Begins a request. Call it on arrival, so that time in the queue counts.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_request_begin(
    kind: inferometer_request_kind_t,
) -> inferometer_request_t {
    call(|| {
        let kind = KINDS.get(kind.id).filter(|_| is_enabled());
        let id = kind.map_or(0, |kind| open::begin(|| Open::Request(kind.start())));
        inferometer_request_t { id }
    })
}

/// Counts the prompt's tokens.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_request_input_tokens(request: inferometer_request_t, tokens: u32) {
    request.update(|request| request.input_tokens(tokens));
}

/// Counts tokens that were generated just now. They share the gap since the last.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_request_output_tokens(request: inferometer_request_t, tokens: u32) {
    request.update(|request| request.tokens(tokens));
}

/// Ends a request as a success.
#[unsafe(no_mangle)]
pub extern "C" fn inferometer_request_end(request: inferometer_request_t) {
    request.end(Request::finish);
}

/// Ends a request with an error. `error_type` is a label, so give a class such as "timeout" or
/// "cancelled", and not a message. A null or empty one is "_OTHER".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferometer_request_end_with_error(
    request: inferometer_request_t,
    error_type: *const c_char,
) {
    // SAFETY: the header asks for null or a string that ends in a zero.
    request.end(|request| match &*unsafe { read_optional(error_type) } {
        "" => request.fail(OTHER_ERROR),
        error_type => request.fail(error_type),
    });
}
