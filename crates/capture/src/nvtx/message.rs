//! Reads the name of an event from a client's memory.

use std::{borrow::Cow, ffi::c_char, slice};

use inferometer_model::DropReason;
use inferometer_recorder::internal::count_drop;
use libc::wchar_t;

/// How much of a name is read, in bytes or wide characters.
const MAX_LEN: usize = 4096;

/// `nvtxEventAttributes_t`. Colours, categories and payloads have no place in a metric.
#[repr(C)]
#[derive(Default)]
pub(super) struct Attributes {
    pub(super) version: u16,
    pub(super) size: u16,
    pub(super) unread: [u32; 7],
    pub(super) message_type: i32,
    pub(super) message: u64,
}

pub(super) enum Message<'a> {
    Text(Cow<'a, str>),
    Registered(u64),
}

impl Message<'_> {
    const NONE: Self = Self::Text(Cow::Borrowed(""));

    /// Stands for a name that cannot be read, and counts it.
    pub(super) fn invalid() -> Self {
        count_drop(DropReason::InvalidName);
        Self::NONE
    }

    /// # Safety
    /// `event` is null, or has as many bytes as it says and a message of the type that it says.
    pub(super) unsafe fn of(event: *const Attributes) -> Self {
        // SAFETY: the caller's promise. Nothing past the size is read before it is checked.
        unsafe {
            if event.is_null() || usize::from((*event).size) < size_of::<Attributes>() {
                return Self::invalid();
            }
            match ((*event).message_type, (*event).message) {
                (0, _) => Self::NONE,
                (1, text) => Self::narrow(text as *const c_char),
                (2, text) => Self::wide(text as *const wchar_t),
                (3, handle) => Self::Registered(handle),
                _ => Self::invalid(),
            }
        }
    }

    /// # Safety
    /// `text` is null, or ends in a zero and outlives the result.
    pub(super) unsafe fn narrow(text: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        Self::Text(unsafe { read_name(text) })
    }

    /// # Safety
    /// `text` is null, or ends in a zero.
    pub(super) unsafe fn wide(text: *const wchar_t) -> Self {
        if text.is_null() {
            return Self::invalid();
        }
        // SAFETY: reading stops at the zero. On Linux a wide character is UTF-32.
        let codes = (0..MAX_LEN).map(|at| unsafe { text.cast::<u32>().add(at).read() });
        let characters = codes.take_while(|&code| code != 0).map(char::from_u32);
        if characters.clone().any(|character| character.is_none()) {
            count_drop(DropReason::InvalidName);
        }
        let repaired = characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER));
        Self::Text(repaired.collect())
    }
}

/// Repairs and counts a name that is null or not UTF-8.
///
/// # Safety
/// `text` is null, or ends in a zero and outlives the result.
pub(crate) unsafe fn read_name<'a>(text: *const c_char) -> Cow<'a, str> {
    if text.is_null() {
        count_drop(DropReason::InvalidName);
        return Cow::default();
    }
    // SAFETY: `strnlen` stops at the zero.
    let bytes = unsafe { slice::from_raw_parts(text.cast(), libc::strnlen(text, MAX_LEN)) };
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(error) => {
            let is_our_cut = bytes.len() == MAX_LEN && error.error_len().is_none();
            if !is_our_cut {
                count_drop(DropReason::InvalidName);
            }
            String::from_utf8_lossy(bytes)
        }
    }
}
