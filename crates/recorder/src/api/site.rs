//! Spans whose op is resolved once for each place in the source.

use std::sync::OnceLock;

use crate::{EventType, Gpu, Op, Span, is_enabled};

/// Starts a [`Span`] of an op that is fixed at this call site.
///
/// ```
/// use inferometer_recorder::{EventType, Gpu, span};
///
/// let _outer = span!("attention");
/// let _inner = span!("wait", EventType::Sync, Gpu::Index(0));
/// ```
///
/// The arguments must be constants. For those known only at run time, keep an [`Op`].
#[macro_export]
macro_rules! span {
    ($name:expr $(,)?) => {
        $crate::span!($name, $crate::EventType::Op, $crate::Gpu::None)
    };
    ($name:expr, $event_type:expr, $gpu:expr $(,)?) => {{
        static SITE: $crate::Site = $crate::Site::new($name, $event_type, $gpu);
        SITE.start()
    }};
}

/// The static behind [`span!`].
#[derive(Debug)]
pub struct Site {
    name: &'static str,
    event_type: EventType,
    gpu: Gpu,
    op: OnceLock<Op>,
}

impl Site {
    /// A site whose op is not resolved yet.
    pub const fn new(name: &'static str, event_type: EventType, gpu: Gpu) -> Self {
        Self {
            name,
            event_type,
            gpu,
            op: OnceLock::new(),
        }
    }

    /// Starts a span of the op.
    #[inline]
    pub fn start(&self) -> Span {
        if !is_enabled() {
            return Span::inert();
        }
        self.op
            .get()
            .copied()
            .unwrap_or_else(|| self.resolve())
            .start()
    }

    /// Resolves outside the `OnceLock`, so that no thread waits in it for the registry.
    #[cold]
    fn resolve(&self) -> Op {
        let op = Op::new(self.name, self.event_type, self.gpu);
        *self.op.get_or_init(|| op)
    }
}
