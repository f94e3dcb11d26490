//! The labels whose values come from a fixed set.

use std::{borrow::Cow, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Name;

/// Text that is not one of a label's values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{:?} is no {label}; use one of: {expected}", &**found)]
pub struct UnknownLabel {
    label: &'static str,
    found: Name,
    expected: String,
}

/// Serialises a label as the text that a scrape shows.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(de::Error::custom)
            }
        }
    };
}

/// Defines a label once, with each value's text. Parsing ignores case and surrounding space.
macro_rules! label {
    (
        $(#[$meta:meta])* $name:ident as $label:literal {
            $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $name {
            /// Every value, in the order of declaration.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The value as a scrape shows it.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl FromStr for $name {
            type Err = UnknownLabel;

            fn from_str(text: &str) -> Result<Self, UnknownLabel> {
                let text = text.trim();
                let matches = |value: &Self| value.as_str().eq_ignore_ascii_case(text);
                Self::ALL.iter().copied().find(matches).ok_or_else(|| UnknownLabel {
                    label: $label,
                    found: text.into(),
                    expected: [$($text),+].join(", "),
                })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        serde_as_text!($name);
    };
}

label! {
    /// The kind of work that an op does.
    #[derive(Default)]
    EventType as "event type" {
        /// Any named piece of work.
        #[default]
        Op = "op",
        /// A GPU kernel.
        Kernel = "kernel",
        /// A whole CUDA or HIP graph.
        Graph = "graph",
        /// A copy from host to device.
        H2d = "h2d",
        /// A copy from device to host.
        D2h = "d2h",
        /// A copy within one device.
        D2d = "d2d",
        /// A copy between two devices.
        P2p = "p2p",
        /// A copy within host memory.
        H2h = "h2h",
        /// Filling memory with one value.
        Memset = "memset",
        /// Allocating memory.
        Alloc = "alloc",
        /// Freeing memory.
        Free = "free",
        /// Waiting for a device, stream or event.
        Sync = "sync",
        /// A call into a GPU runtime or driver.
        Api = "api",
        /// Work of a kind that its source does not tell.
        Unknown = "unknown",
        /// A module of a model, timed on a sample of steps. Its time is also within a part of the
        /// step, such as the forward pass.
        Module = "module",
    }
}

impl EventType {
    /// Whether this is a copy, in any direction.
    pub const fn is_copy(self) -> bool {
        matches!(
            self,
            Self::H2d | Self::D2h | Self::D2d | Self::P2p | Self::H2h
        )
    }
}

label! {
    /// Whether a CPU ran user or kernel code.
    CpuMode as "CPU mode" {
        /// The program's own code.
        User = "user",
        /// Kernel code, on the program's behalf.
        System = "system",
        /// Both, where they are not told apart.
        All = "all",
    }
}

label! {
    /// An event that a CPU's hardware performance counters count.
    CpuEvent as "CPU event" {
        /// Clock cycles.
        Cycles = "cycles",
        /// Instructions that were retired.
        Instructions = "instructions",
        /// Misses of the cache that the kernel picks for this CPU, usually the last level.
        CacheMisses = "cache_misses",
        /// Branches that were predicted wrongly.
        BranchMisses = "branch_misses",
    }
}

label! {
    /// The clock that timed an event. A launch returns at once, so host time is not kernel time.
    #[derive(Default)]
    Clock as "clock" {
        /// Timed by the CPU.
        #[default]
        Host = "host",
        /// Timed by the GPU.
        Device = "device",
    }
}

label! {
    /// The kind of step that an event ran in, or was launched from.
    #[derive(Default)]
    Phase as "phase" {
        /// Outside any step, or in one of unknown kind.
        #[default]
        None = "none",
        /// Reading prompts.
        Prefill = "prefill",
        /// Generating tokens.
        Decode = "decode",
        /// Both in one batch.
        Mixed = "mixed",
    }
}

impl Phase {
    /// The phase of a step, from its numbers of prefilling and decoding sequences.
    pub(crate) const fn of(prefilling: u32, decoding: u32) -> Self {
        match (prefilling, decoding) {
            (0, 0) => Self::None,
            (_, 0) => Self::Prefill,
            (0, _) => Self::Decode,
            _ => Self::Mixed,
        }
    }
}

label! {
    /// One number of a [`StepShape`](crate::StepShape), under the name of its field.
    #[allow(missing_docs, reason = "the fields say what each is")]
    ShapeField as "field of a shape" {
        PrefillSequences = "prefill_sequences",
        PrefillTokens = "prefill_tokens",
        PrefillContext = "prefill_context",
        DecodeSequences = "decode_sequences",
        DecodeContext = "decode_context",
        DecodePositions = "decode_positions",
        DecodeTokens = "decode_tokens",
    }
}

label! {
    /// What an engine's scheduler counts.
    SchedulerCount as "scheduler's counter" {
        /// Sequences that were preempted to free KV cache.
        Preemptions = "preemptions",
        /// Prompt tokens that were looked up in the prefix cache.
        PrefixCacheQueried = "prefix_cache_queried",
        /// Prompt tokens that were found in the prefix cache.
        PrefixCacheHit = "prefix_cache_hit",
        /// Draft tokens of speculative decoding.
        Drafted = "drafted",
        /// Draft tokens that the model accepted.
        Accepted = "accepted",
    }
}

label! {
    /// The kind of memory at the host's end of a copy, or at both ends of a copy on devices.
    Memory as "kind of memory" {
        /// Page-locked host memory, which a GPU reads directly.
        Pinned = "pinned",
        /// Ordinary host memory, which the driver stages through a buffer.
        Pageable = "pageable",
        /// A GPU's own memory.
        Device = "device",
        /// Unified memory.
        Managed = "managed",
    }
}

label! {
    /// Whether tokens were read or generated.
    TokenType as "token type" {
        /// Prompt tokens.
        Input = "input",
        /// Generated tokens.
        Output = "output",
    }
}

label! {
    /// A range of batch sizes. It lets steps be compared at similar load with only a few series.
    BatchClass as "batch class" {
        /// The source does not tell.
        Unknown = "unknown",
        /// One sequence.
        One = "1",
        /// Two to four.
        UpTo4 = "2-4",
        /// Five to 16.
        UpTo16 = "5-16",
        /// 17 to 64.
        UpTo64 = "17-64",
        /// 65 to 256.
        UpTo256 = "65-256",
        /// More than 256.
        Larger = "257+",
    }
}

impl BatchClass {
    /// The class of a batch of `size` sequences, where zero means unknown.
    pub const fn of(size: u32) -> Self {
        match size {
            0 => Self::Unknown,
            1 => Self::One,
            2..=4 => Self::UpTo4,
            5..=16 => Self::UpTo16,
            17..=64 => Self::UpTo64,
            65..=256 => Self::UpTo256,
            _ => Self::Larger,
        }
    }
}

label! {
    /// What GPU capture does in a process.
    CaptureState as "state of capture" {
        /// It traces kernels, those inside graphs too, for a share of the time.
        Sampled = "sampled",
        /// It traces all the time, and times each graph as one.
        Whole = "whole",
        /// It traces all the time, the kernels inside graphs too.
        Nodes = "nodes",
        /// Another profiler has CUPTI for now.
        SteppedAside = "stepped_aside",
        /// It has ended for good, or could not start.
        Stopped = "stopped",
    }
}

label! {
    /// Why a recorder left something out.
    DropReason as "drop reason" {
        /// A duration above [`MAX_DURATION`](crate::MAX_DURATION).
        DurationTooLong = "duration_too_long",
        /// A duration that ends before it starts.
        NegativeDuration = "negative_duration",
        /// A span that was ended by name but never begun.
        UnmatchedEnd = "unmatched_end",
        /// A span that was begun by name and pushed out by newer ones before it ended.
        UnmatchedBegin = "unmatched_begin",
        /// An event that was counted, but is missing from the event log.
        EventLogFull = "event_log_full",
        /// A batch of totals that the exporter refused for good.
        Refused = "refused",
        /// A span on a GPU that began while its stream had too many unfinished ones.
        DeviceBacklog = "device_backlog",
        /// A span on a stream that was being captured into a graph.
        GraphCapture = "graph_capture",
        /// A span on a GPU whose driver refused a call.
        DriverError = "driver_error",
        /// A span that its GPU had not finished when the program exited.
        UnfinishedAtExit = "unfinished_at_exit",
        /// Device work, or a record of it, for which there was no room.
        BufferFull = "buffer_full",
        /// Device work whose start or end was never timed.
        Incomplete = "incomplete",
        /// Device work that was counted, but came too late to have self time or add to busy time.
        TooLate = "too_late",
        /// The link from device work to its step. The work takes the phase of the step of its time.
        PhaseLost = "phase_lost",
        /// Device work whose timestamps cannot be true.
        InvalidTimestamp = "invalid_timestamp",
        /// A name that could not be read. Its event is counted, under what was readable.
        InvalidName = "invalid_name",
        /// The trace of a slow step that came too soon after others. The step is counted.
        SlowStepRateLimit = "slow_step_rate_limit",
        /// The trace of a slow step that did not reach the exporter. The step is counted.
        SlowStepUnsent = "slow_step_unsent",
        /// An engine plugin's hook on requests and tokens failed, and was turned off.
        RequestHookFailed = "request_hook_failed",
        /// The plugin's hook on steps failed.
        StepHookFailed = "step_hook_failed",
        /// The plugin's hook on the queue, the caches and preemptions failed.
        SchedulerHookFailed = "scheduler_hook_failed",
        /// The plugin's hook on a worker's parts of a step failed.
        WorkerHookFailed = "worker_hook_failed",
        /// The plugin's hook on the model's modules failed.
        ModuleHookFailed = "module_hook_failed",
    }
}

/// Where work ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Gpu {
    /// On the host.
    #[default]
    None,
    /// On the GPU with this index.
    Index(u32),
    /// On the GPU whose UUID starts with these digits. Only the analysis makes one, of a GPU that
    /// shares its index.
    #[doc(hidden)]
    Uuid(u32),
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.pad("none"),
            Self::Index(index) => index.fmt(f),
            Self::Uuid(start) => f.pad(&format!("{start:08x}…")),
        }
    }
}

impl FromStr for Gpu {
    type Err = UnknownLabel;

    fn from_str(text: &str) -> Result<Self, UnknownLabel> {
        match text.trim() {
            none if none.eq_ignore_ascii_case("none") => Ok(Self::None),
            uuid if let Some(Ok(start)) =
                uuid.strip_suffix('…').map(|of| u32::from_str_radix(of, 16)) =>
            {
                Ok(Self::Uuid(start))
            }
            index => index.parse().map(Self::Index).map_err(|_| UnknownLabel {
                label: "GPU",
                found: text.into(),
                expected: "none, or an index from 0".into(),
            }),
        }
    }
}

serde_as_text!(Gpu);

/// A [`Gpu`] with its UUID where that is known, since every container calls its own GPU 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// The `gpu` label.
    pub gpu: Gpu,
    /// The `gpu_uuid` label.
    #[serde(rename = "gpu_uuid", skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Name>,
}

impl Device {
    #[doc(hidden)]
    #[inline]
    pub fn new(gpu: Gpu, uuid: Option<Name>) -> Self {
        Self { gpu, uuid }
    }

    pub(crate) fn gpu_label(&self) -> Cow<'static, str> {
        match self.gpu {
            Gpu::None => Cow::Borrowed("none"),
            gpu => Cow::Owned(gpu.to_string()),
        }
    }
}

impl From<Gpu> for Device {
    fn from(gpu: Gpu) -> Self {
        Self { gpu, uuid: None }
    }
}
