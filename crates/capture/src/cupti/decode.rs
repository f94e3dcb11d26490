//! Copies what is needed out of CUPTI's records, under the names that trace files give.

use std::ffi::{CStr, c_char};
use std::{ops::Range, sync::Arc};

use foldhash::HashMap;
use inferometer_model::{
    Clock, DropReason, EventType, Gpu, Launch, Memory, Name, Route, cuda, full_kernel_name,
    kernel_name,
};

use super::record::{MemoryChange, Record, Work};
use super::sys::{self, Domain, kind};
use super::{Settings, phases};

/// Past this many bytes of kernel names, all are forgotten and shortened again when next seen.
const MAX_NAME_BYTES: usize = 8 << 20;
/// Later graphs share one name. An engine that cuts its model into pieces has thousands.
const MAX_GRAPHS: usize = 256;
/// `cudaErrorNotReady`, with which a poll says that work is still running.
const NOT_READY: u32 = 600;
/// The device of a graph whose first node runs on the host.
const ON_HOST: u32 = i32::MAX as u32;

/// A label, and the whole name if it is short for one.
type Names = (Name, Option<Arc<str>>);

#[derive(Default)]
pub(super) struct Decoder {
    /// By their text, since an address may be used again after a module is unloaded.
    names: HashMap<Box<[u8]>, Names>,
    name_bytes: usize,
    graphs: HashMap<u32, Name>,
    /// `None` for a function whose calls are not reported.
    calls: HashMap<(Domain, u32), Option<(Name, EventType)>>,
}

impl Decoder {
    /// # Safety
    /// `record` points to a whole record in a buffer that CUPTI has just delivered.
    pub unsafe fn decode(
        &mut self,
        record: *const u8,
        settings: Settings,
        plausible: &Range<u64>,
        call_name: impl FnOnce(Domain, u32) -> Option<String>,
    ) -> Option<Record> {
        // SAFETY: every record begins with its kind, which says what follows, and each arm reads
        // the type of that kind. A kernel's name is null or a C string.
        let work = unsafe {
            match read(record) {
                kind::CONCURRENT_KERNEL => {
                    let kernel: sys::Kernel = read(record);
                    let (name, full_name) = self.kernel_names(kernel.name);
                    Work {
                        full_name,
                        ..kernel_work(name, &kernel)
                    }
                }
                kind::GRAPH_TRACE => self.graph(read(record)),
                kind::MEMCPY => self.copy(read(record)),
                kind::MEMCPY2 => self.peer_copy(read(record)),
                kind::MEMSET => self.memset(read(record)),
                kind @ (kind::DRIVER | kind::RUNTIME) => {
                    let domain = if kind == kind::DRIVER {
                        Domain::Driver
                    } else {
                        Domain::Runtime
                    };
                    let call: sys::ApiCall = read(record);
                    match self.call(domain, &call, settings, call_name) {
                        Some(work) => work,
                        None => return Some(Record::Call(call.correlation)),
                    }
                }
                kind::MEMORY2 => return memory_change(read(record)),
                kind::EXTERNAL_CORRELATION => return step_of_call(read(record)),
                _ => return None,
            }
        };
        Some(if work.start == 0 || work.end == 0 {
            Record::Dropped(DropReason::Incomplete, 1)
        } else if work.end < work.start {
            Record::Dropped(DropReason::NegativeDuration, 1)
        } else if !plausible.contains(&work.start) || !plausible.contains(&work.end) {
            Record::Dropped(DropReason::InvalidTimestamp, 1)
        } else {
            Record::Work(work)
        })
    }

    /// # Safety
    /// `name` is null or a C string.
    unsafe fn kernel_names(&mut self, name: *const c_char) -> Names {
        if name.is_null() {
            return self.names(b"unnamed kernel");
        }
        // SAFETY: the caller vouches for it.
        self.names(unsafe { CStr::from_ptr(name) }.to_bytes())
    }

    fn label(&mut self, name: &str) -> Name {
        self.names(name.as_bytes()).0
    }

    fn names(&mut self, symbol: &[u8]) -> Names {
        if let Some(names) = self.names.get(symbol) {
            return names.clone();
        }
        if self.name_bytes > MAX_NAME_BYTES {
            self.names.clear();
            self.name_bytes = 0;
        }
        let text = String::from_utf8_lossy(symbol);
        let label = kernel_name(&text);
        let full = full_kernel_name(&text, &label);
        self.name_bytes += symbol.len() + label.len() + full.as_deref().map_or(0, str::len);
        self.names
            .insert(symbol.into(), (label.clone(), full.clone()));
        (label, full)
    }

    fn graph(&mut self, graph: sys::Graph) -> Work {
        let gpu = match graph.device {
            ON_HOST => Gpu::None,
            index => Gpu::Index(index),
        };
        if self.graphs.len() < MAX_GRAPHS {
            let name = || Name::new(&format!("CUDA graph {}", graph.id));
            self.graphs.entry(graph.id).or_insert_with(name);
        }
        let name = self.graphs.get(&graph.id).cloned();
        let name = name.unwrap_or_else(|| self.label("CUDA graph"));
        let time = graph.start..graph.end;
        Work::new(name, EventType::Graph, gpu, time, graph.correlation)
    }

    fn transfer(&mut self, copy: sys::Transfer, correlation: u32) -> Work {
        let (name, event_type) = cuda::copy_kind(copy.direction);
        let (name, gpu) = (self.label(name), Gpu::Index(copy.device));
        let (from, to) = (memory(copy.from_memory), memory(copy.to_memory));
        Work {
            bytes: Some(copy.bytes),
            route: Route::new(cuda::copy_memory(event_type, from, to), None),
            ..Work::new(name, event_type, gpu, copy.start..copy.end, correlation)
        }
    }

    fn copy(&mut self, copy: sys::Memcpy) -> Work {
        Work {
            calls: [copy.correlation, copy.runtime_correlation],
            ..self.transfer(copy.transfer, copy.correlation)
        }
    }

    fn peer_copy(&mut self, copy: sys::PeerCopy) -> Work {
        let mut work = self.transfer(copy.transfer, copy.correlation);
        let mut ends = [copy.to_device, copy.from_device].into_iter();
        work.route.peer_gpu = ends.find(|&end| Gpu::Index(end) != work.gpu);
        work
    }

    fn memset(&mut self, set: sys::Memset) -> Work {
        let (name, gpu) = (self.label("Memset"), Gpu::Index(set.device));
        let time = set.start..set.end;
        let mut work = Work::new(name, EventType::Memset, gpu, time, set.correlation);
        (work.bytes, work.route.memory) = (Some(set.bytes), memory(set.memory));
        work
    }

    fn call(
        &mut self,
        domain: Domain,
        call: &sys::ApiCall,
        settings: Settings,
        call_name: impl FnOnce(Domain, u32) -> Option<String>,
    ) -> Option<Work> {
        if !settings.api && !settings.sync {
            return None;
        }
        let describe = || {
            let name = call_name(domain, call.function);
            let name = cuda::call_name(name.as_deref().unwrap_or("unnamed call"));
            let event_type = cuda::call_type(name);
            (settings.reports(event_type)).then(|| (name.into(), event_type))
        };
        let known = self.calls.entry((domain, call.function));
        let (name, event_type) = known.or_insert_with(describe).clone()?;
        let time = call.start..call.end;
        Some(Work {
            clock: Clock::Host,
            failed: Some(!matches!(call.result, 0 | NOT_READY)),
            ..Work::new(name, event_type, Gpu::None, time, call.correlation)
        })
    }
}

/// # Safety
/// `record` begins with a `T`.
unsafe fn read<T>(record: *const u8) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { record.cast::<T>().read_unaligned() }
}

fn kernel_work(name: Name, kernel: &sys::Kernel) -> Work {
    let shared_memory = (kernel.static_shared_memory).saturating_add(kernel.dynamic_shared_memory);
    let launch = Launch::new(kernel.grid, kernel.block)
        .with_registers(kernel.registers.into())
        .with_shared_memory(shared_memory);
    let (gpu, time) = (Gpu::Index(kernel.device), kernel.start..kernel.end);
    Work {
        launch: Some(launch),
        ..Work::new(name, EventType::Kernel, gpu, time, kernel.correlation)
    }
}

fn memory_change(record: sys::MemoryOperation) -> Option<Record> {
    let is_release = match record.operation {
        sys::ALLOCATION => false,
        sys::RELEASE => true,
        _ => return None,
    };
    let gpu = match memory(record.memory) {
        Some(Memory::Pageable | Memory::Pinned) => Gpu::None,
        _ => Gpu::Index(record.device),
    };
    Some(Record::Memory(MemoryChange {
        at: record.at,
        gpu,
        bytes: record.bytes,
        is_release,
    }))
}

fn step_of_call(record: sys::ExternalCorrelation) -> Option<Record> {
    (record.external_kind == sys::STEP_CORRELATION)
        .then(|| Record::CallInStep(record.correlation, phases::from_id(record.external_id)))
}

/// By `CUpti_ActivityMemoryKind`. Arrays and static variables are device memory.
fn memory(kind: impl Into<u32>) -> Option<Memory> {
    match kind.into() {
        1 => Some(Memory::Pageable),
        2 => Some(Memory::Pinned),
        3 | 4 | 6 => Some(Memory::Device),
        5 | 7 => Some(Memory::Managed),
        _ => None,
    }
}
