//! Turns the spans of the `tracing` crate into ops.

mod fields;

use std::{cell::RefCell, collections::HashMap};

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Level, Metadata, Subscriber, callsite};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use crate::api::stopwatch::{Lap, Stopwatch};
use crate::{EventType, Gpu, Op, is_enabled};
use fields::Fields;

/// The most ops that one thread remembers. With more, it starts again.
const MAX_CACHED: usize = 4096;

/// A `tracing` layer that counts each span as one call of the op of its name.
///
/// ```
/// use tracing_subscriber::{filter::LevelFilter, prelude::*};
///
/// inferometer_recorder::enable();
/// tracing_subscriber::registry()
///     .with(inferometer_recorder::TracingLayer::new().with_filter(LevelFilter::INFO))
///     .init();
///
/// tracing::info_span!("upload", inferometer.event_type = "h2d", inferometer.bytes = 4096)
///     .in_scope(|| { /* copy */ });
/// assert_eq!(inferometer_recorder::report().transfers[0].bytes, 4096);
/// ```
///
/// A call lasts from the span's first entry to its last exit, so a future's includes its waits.
/// Only a span that is entered once, and left on the same thread, has self time.
///
/// The fields `inferometer.event_type`, `inferometer.gpu`, `inferometer.bytes` and
/// `inferometer.phase` refine the op, whenever they are recorded. An event in the span makes it an
/// error if it has the level `ERROR`, or comes from `#[instrument(err)]`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TracingLayer;

impl TracingLayer {
    /// A layer for every span. Give it a filter, or libraries' finest spans become ops too.
    pub fn new() -> Self {
        Self
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../tracing.md")]
struct Manual;

/// What is known of an open span.
struct Call {
    fields: Fields,
    failed: bool,
    /// From the outermost entry, or from the span's creation until there is one.
    stopwatch: Stopwatch,
    /// Entries without an exit yet.
    depth: u32,
    /// Whether it was entered while it was entered, as by the threads of a parallel loop.
    overlaps: bool,
    /// From the first entry to the last exit.
    lap: Option<Lap>,
}

impl Call {
    fn enter(&mut self) {
        if self.depth == 0 {
            self.stopwatch = Stopwatch::nested();
        } else {
            self.overlaps = true;
        }
        self.depth = self.depth.saturating_add(1);
    }

    fn exit(&mut self) {
        if self.depth == 1 {
            self.lap = Some(self.extended_by(self.stopwatch.stop()));
        }
        self.depth = self.depth.saturating_sub(1);
    }

    fn extended_by(&self, last: Lap) -> Lap {
        match self.lap {
            Some(first) => first.until(last),
            None if self.overlaps => last.until(last),
            None => last,
        }
    }

    fn close(&self, span: &'static Metadata<'static>) {
        let mut lap = match self.lap {
            Some(lap) if self.depth == 0 => lap,
            // It was never entered, or its exit came while recording was off.
            _ => self.extended_by(self.stopwatch.read()),
        };
        lap.phase = self.fields.phase.unwrap_or(lap.phase);
        let event_type = self.fields.event_type.unwrap_or_default();
        let op = resolve(span, event_type, self.fields.gpu.unwrap_or_default());
        let mut bytes = self.fields.bytes;
        match event_type {
            EventType::Alloc => bytes.take().into_iter().for_each(|it| op.allocate(it)),
            EventType::Free => bytes.take().into_iter().for_each(|it| op.free(it)),
            _ => {}
        }
        lap.record(op, bytes, self.failed);
    }
}

/// Takes the registry's lock only the first time that a thread meets these labels at this site.
fn resolve(span: &'static Metadata<'static>, event_type: EventType, gpu: Gpu) -> Op {
    type Ops = HashMap<(callsite::Identifier, EventType, Gpu), Op, foldhash::fast::RandomState>;
    thread_local! {
        static OPS: RefCell<Ops> = RefCell::default();
    }
    let register = || Op::new(span.name(), event_type, gpu);
    let cached = OPS.try_with(|ops| {
        let mut ops = ops.try_borrow_mut().ok()?;
        if ops.len() > MAX_CACHED {
            ops.clear();
        }
        let key = (span.callsite(), event_type, gpu);
        Some(*ops.entry(key).or_insert_with(register))
    });
    cached.ok().flatten().unwrap_or_else(register)
}

/// `#[instrument(err(level = …))]` writes an event of any level whose one field is `error`.
fn is_error(event: &Metadata<'_>) -> bool {
    let fields = event.fields();
    *event.level() == Level::ERROR || (fields.len() == 1 && fields.field("error").is_some())
}

fn update<'a, S: LookupSpan<'a>>(span: Option<SpanRef<'a, S>>, change: impl FnOnce(&mut Call)) {
    if let Some(span) = span
        && let Some(call) = span.extensions_mut().get_mut()
    {
        change(call);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if is_enabled()
            && let Some(span) = context.span(id)
        {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            // `insert` would panic if the layer were installed twice.
            span.extensions_mut().replace(Call {
                fields,
                failed: false,
                stopwatch: Stopwatch::nested(),
                depth: 0,
                overlaps: false,
                lap: None,
            });
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if is_enabled() {
            // Read before the span is locked, since a value's `Debug` may use `tracing` itself.
            let mut newer = Fields::default();
            values.record(&mut newer);
            update(context.span(id), |call| call.fields = newer.or(call.fields));
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if is_enabled() && is_error(event.metadata()) {
            update(context.event_span(event), |call| call.failed = true);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if is_enabled() {
            update(context.span(id), Call::enter);
        }
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        if is_enabled() {
            update(context.span(id), Call::exit);
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if is_enabled()
            && let Some(span) = context.span(&id)
            && let Some(call) = span.extensions_mut().remove::<Call>()
        {
            call.close(span.metadata());
        }
    }
}
