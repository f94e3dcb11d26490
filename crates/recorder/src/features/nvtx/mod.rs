//! Shows spans and steps to a profiler, as NVTX ranges.

mod tool;

use std::io::Write;
use std::{cell::RefCell, collections::HashMap, ffi::CStr, sync::OnceLock};

use arrayvec::ArrayVec;
use inferometer_model::Phase;

use crate::core::registry::{self, Entry, Id, Series};
use crate::core::switch::Flag;
use tool::Tool;

/// Ranges nested deeper than this are not shown.
const MAX_DEPTH: usize = 512;

/// Room for the longest name of an op, and a NUL.
const MAX_MESSAGE: usize = 320;

static TOOL: OnceLock<Option<Tool>> = OnceLock::new();

/// Loads the profiler that the environment names, and says whether there is one.
pub(crate) fn start() -> bool {
    let is_attached = TOOL.get_or_init(Tool::attach).is_some();
    if is_attached {
        Flag::Nvtx.set();
    }
    is_attached
}

/// What a range stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Range {
    Op(Id),
    Step(Phase, u32),
}

#[derive(Default)]
struct Ranges {
    open: Vec<Range>,
    entries: HashMap<Id, &'static Entry, foldhash::fast::RandomState>,
}

impl Ranges {
    fn push(&mut self, tool: &Tool, range: Range) {
        let mut text = ArrayVec::<u8, MAX_MESSAGE>::new();
        let _ = match range {
            Range::Op(id) => {
                let entry = (self.entries.entry(id)).or_insert_with(|| registry::lock().entry(id));
                match &entry.series {
                    Series::Op(key, _) => text.write_all(key.name.as_bytes()),
                    _ => Ok(()),
                }
            }
            // SGLang's form, which other tools know.
            Range::Step(Phase::Prefill, size) => write!(text, "step[PREFILL bs={size}]"),
            Range::Step(Phase::Decode, size) => write!(text, "step[DECODE bs={size}]"),
            Range::Step(Phase::Mixed, size) => write!(text, "step[MIXED bs={size}]"),
            Range::Step(..) => write!(text, "step"),
        };
        text.truncate(MAX_MESSAGE - 1);
        text.push(0);
        tool.push(CStr::from_bytes_until_nul(&text).unwrap_or_default());
    }
}

fn with_ranges(work: impl FnOnce(&mut Ranges, &Tool)) {
    thread_local! {
        static RANGES: RefCell<Ranges> = RefCell::default();
    }
    if let Some(Some(tool)) = TOOL.get() {
        let _ = RANGES.try_with(|ranges| ranges.try_borrow_mut().map(|mut it| work(&mut it, tool)));
    }
}

#[cold]
pub(crate) fn begin(range: Range) {
    with_ranges(|ranges, tool| {
        if ranges.open.len() < MAX_DEPTH {
            ranges.open.push(range);
            ranges.push(tool, range);
        }
    });
}

/// Ends the newest such range. NVTX's ranges nest, so any that began after it are split here.
#[cold]
pub(crate) fn end(range: Range) {
    with_ranges(|ranges, tool| {
        let Some(at) = ranges.open.iter().rposition(|&open| open == range) else {
            return;
        };
        (at..ranges.open.len()).for_each(|_| tool.pop());
        ranges.open.remove(at);
        for later in at..ranges.open.len() {
            ranges.push(tool, ranges.open[later]);
        }
    });
}
