//! Reads a span's `inferometer.*` fields, by the rules for OTLP's attributes of those names.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayvec::ArrayString;
use tracing_core::field::{Field, Visit};

use crate::{EventType, Gpu, Phase, internal};

/// Longer than any usable value.
const MAX_LEN: usize = 64;

#[derive(Clone, Copy, Default)]
pub(super) struct Fields {
    pub(super) event_type: Option<EventType>,
    pub(super) gpu: Option<Gpu>,
    pub(super) bytes: Option<u64>,
    pub(super) phase: Option<Phase>,
}

impl Fields {
    pub(super) fn or(self, older: Self) -> Self {
        Self {
            event_type: self.event_type.or(older.event_type),
            gpu: self.gpu.or(older.gpu),
            bytes: self.bytes.or(older.bytes),
            phase: self.phase.or(older.phase),
        }
    }

    /// Gives `None` for a value that cannot be used.
    fn set(&mut self, key: Key, text: &str) -> Option<()> {
        match key {
            Key::EventType => self.event_type = Some(text.parse().ok()?),
            Key::Gpu => self.gpu = Some(gpu(text)?),
            Key::Bytes => self.bytes = Some(count(text)?),
            Key::Phase => self.phase = Some(text.parse().ok()?),
        }
        Some(())
    }
}

#[derive(Clone, Copy)]
enum Key {
    EventType,
    Gpu,
    Bytes,
    Phase,
}

impl Key {
    fn of(field: &Field) -> Option<Self> {
        match field.name() {
            "inferometer.event_type" => Some(Self::EventType),
            "inferometer.gpu" => Some(Self::Gpu),
            "inferometer.bytes" => Some(Self::Bytes),
            "inferometer.phase" => Some(Self::Phase),
            _ => None,
        }
    }

    /// Once for each key, since it would otherwise be said for every span.
    #[cold]
    fn refuse(self, field: &Field, value: fmt::Arguments<'_>) {
        static WAS_SAID: [AtomicBool; 4] = [const { AtomicBool::new(false) }; _];
        let example = match self {
            Self::EventType => "an event type, such as kernel or h2d",
            Self::Gpu => "an index from 0, or none",
            Self::Bytes => "a whole number",
            Self::Phase => "prefill, decode, mixed or none",
        };
        if !WAS_SAID[self as usize].swap(true, Relaxed) {
            internal::warn(format_args!(
                "a span's {field} is {value}, and is ignored; it must be {example}"
            ));
        }
    }
}

fn count(text: &str) -> Option<u64> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

fn gpu(text: &str) -> Option<Gpu> {
    let index = match text.split_once(':') {
        Some((kind, index)) if kind.eq_ignore_ascii_case("cuda") => index,
        _ if text.eq_ignore_ascii_case("none") || text.eq_ignore_ascii_case("cpu") => {
            return Some(Gpu::None);
        }
        _ => text,
    };
    count(index)?.try_into().ok().map(Gpu::Index)
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, text: &str) {
        let text = text.trim();
        if let Some(key) = Key::of(field)
            && !text.is_empty()
            && self.set(key, text).is_none()
        {
            let start = &text[..text.floor_char_boundary(MAX_LEN)];
            key.refuse(field, format_args!("{start:?}"));
        }
    }

    fn record_u64(&mut self, field: &Field, number: u64) {
        match (Key::of(field), u32::try_from(number)) {
            (Some(Key::Bytes), _) => self.bytes = Some(number),
            (Some(Key::Gpu), Ok(index)) => self.gpu = Some(Gpu::Index(index)),
            _ => self.record_debug(field, &number),
        }
    }

    fn record_i64(&mut self, field: &Field, number: i64) {
        match number.try_into() {
            Ok(number) => self.record_u64(field, number),
            Err(_) => self.record_debug(field, &number),
        }
    }

    /// Also gets values that are written with `%`. Other fields are never formatted.
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let Some(key) = Key::of(field) else {
            return;
        };
        let mut text = ArrayString::<MAX_LEN>::new();
        match write!(text, "{value:?}") {
            Ok(()) => self.record_str(field, text.trim_matches('"')),
            Err(_) => key.refuse(field, format_args!("over {MAX_LEN} bytes long")),
        }
    }
}
