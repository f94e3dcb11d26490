//! Reads one side's series, slice by slice. The number of queries does not depend on the data.

use inferometer_model::EventType;
use inferometer_model::catalogue::{self, Metric};

use super::api::{Api, Series};
use super::plan::Planned;
use super::promql::{self, Counter, Scope};
use super::window::Window;
use inferometer_analysis::comparison::side::HostCpu;

const SLICES: i64 = 12;
const BY_OP: &str = "by (op, event_type, gpu, clock, phase)";

/// The count and the sum of a histogram.
#[derive(Default)]
pub(super) struct Timed {
    pub(super) counts: Vec<Series>,
    pub(super) seconds: Vec<Series>,
}

#[derive(Default)]
pub(super) struct Measured {
    pub(super) label: String,
    pub(super) notes: Vec<String>,
    /// The length of the window.
    pub(super) seconds: f64,
    /// By process and phase.
    pub(super) steps: Timed,
    /// By phase: the steps that gave their batch size, and the sum of those sizes.
    pub(super) sized_steps: Vec<Series>,
    pub(super) sequences: Vec<Series>,
    /// By phase: the steps on which the model's modules were timed.
    pub(super) sampled_steps: Vec<Series>,
    /// By process.
    pub(super) requests: Timed,
    pub(super) first_tokens: Timed,
    pub(super) between_tokens: Timed,
    pub(super) per_output_token: Timed,
    pub(super) tokens: Vec<Series>,
    pub(super) stages: Timed,
    pub(super) ops: Timed,
    pub(super) own_seconds: Vec<Series>,
    pub(super) bytes: Vec<Series>,
    /// One for each process and each GPU that worked for it.
    pub(super) feeds: Vec<Series>,
    /// By process, GPU and phase.
    pub(super) gpu_steps: Timed,
    pub(super) busy: Vec<Series>,
    pub(super) throttled: Vec<Series>,
    pub(super) clocks: Vec<Series>,
    pub(super) host_cpu: HostCpu,
}

struct Reader<'a, 'b> {
    api: &'a mut Api<'b>,
    scope: &'a Scope,
    window: Window,
    slice: i64,
}

impl Reader<'_, '_> {
    /// Zeros are left out, since most kernels of a model are not running.
    fn sum_of(&mut self, grouping: &str, rise: &str) -> Result<Vec<Series>, String> {
        let query = format!("sum {grouping} ({rise}) > 0");
        self.api.over(query, self.window, self.slice)
    }

    fn sum(&mut self, grouping: &str, counter: Counter) -> Result<Vec<Series>, String> {
        self.sum_of(grouping, &self.scope.rise(counter, self.slice))
    }

    fn timed(&mut self, grouping: &str, histogram: &'static Metric) -> Result<Timed, String> {
        Ok(Timed {
            counts: self.sum(grouping, Counter::Count(histogram))?,
            seconds: self.sum(grouping, Counter::Sum(histogram))?,
        })
    }

    /// Here a zero is kept, since it says more than a counter that is not there.
    fn total(&mut self, counter: &'static Metric) -> Result<Option<f64>, String> {
        let rise = self.scope.rise(Counter::Plain(counter), self.slice);
        let found = (self.api).over(format!("sum({rise})"), self.window, self.slice)?;
        Ok(found.first().map(Series::total))
    }

    fn card_mean(&mut self, gauge: &Metric, label: &str) -> Result<Vec<Series>, String> {
        let query = self.scope.card_mean(gauge, label, self.window.length());
        self.api.at(query, self.window.end)
    }
}

impl Measured {
    pub(super) fn read(api: &mut Api<'_>, planned: Planned) -> Result<Self, String> {
        use catalogue::*;

        let Planned {
            selector,
            window,
            label,
            notes,
        } = planned;
        let found = api.at(promql::inventory(&selector, window.length()), window.end)?;
        let scope = &Scope::new(selector, &found);
        let slice = window.slice(SLICES);
        let mut read = Reader {
            api,
            scope,
            window,
            slice,
        };
        let by_process_and = |label| format!("without ({})", promql::own_labels(&[label]));

        let mut measured = Self {
            label,
            notes,
            seconds: window.length() as f64,
            requests: read.timed(&by_process_and(""), &REQUEST_DURATION)?,
            first_tokens: read.timed("", &TIME_TO_FIRST_TOKEN)?,
            between_tokens: read.timed("", &INTER_TOKEN_LATENCY)?,
            per_output_token: read.timed("", &TIME_PER_OUTPUT_TOKEN)?,
            tokens: read.sum("by (type)", Counter::Plain(&TOKENS))?,
            stages: read.timed("by (stage)", &STAGE_DURATION)?,
            host_cpu: HostCpu {
                elapsed: Some(window.length() as f64),
                wait: read.total(&HOST_CPU_WAIT)?,
                throttled: read.total(&HOST_CPU_THROTTLED)?,
                saturated: read.total(&HOST_CPU_SATURATED)?,
            },
            ..Self::default()
        };
        if scope.has(&STEP_DURATION) {
            let sized = scope.narrowed("batch", "!=", "unknown");
            let sized = sized.rise(Counter::Count(&STEP_DURATION), slice);
            measured.steps = read.timed(&by_process_and("phase"), &STEP_DURATION)?;
            measured.sized_steps = read.sum_of("by (phase)", &sized)?;
            measured.sequences = read.sum("by (phase)", Counter::Plain(&STEP_SEQUENCES))?;
        }
        if scope.has(&OP_DURATION) {
            let [own, whole] = [Counter::Plain(&OP_SELF), Counter::Sum(&OP_DURATION)]
                .map(|counter| scope.rise(counter, slice));
            let by_route = BY_OP.replace(')', ", memory)");
            measured.ops = read.timed(BY_OP, &OP_DURATION)?;
            measured.own_seconds = read.sum_of(BY_OP, &format!("{own} or {whole}"))?;
            measured.bytes = read.sum(&by_route, Counter::Plain(&TRANSFER))?;
        }
        let module = EventType::Module.as_str();
        if (measured.ops.counts.iter()).any(|op| op.label("event_type") == module) {
            let sampled = scope.rise(Counter::Plain(&STEPS_SAMPLED), slice);
            measured.sampled_steps = read.sum_of("by (event_type, phase)", &sampled)?;
            (measured.sampled_steps).retain(|steps| steps.label("event_type") == module);
        }
        if (measured.ops.counts.iter()).any(|op| op.label("gpu") != "none") {
            let on_gpus = scope.narrowed("gpu", "!=", "none");
            let on_gpus = on_gpus.rise(Counter::Count(&OP_DURATION), slice);
            measured.feeds = read.sum_of(&by_process_and("gpu"), &on_gpus)?;
            let by_gpu = format!("without ({})", promql::own_labels(&["gpu", "phase"]));
            measured.gpu_steps = Timed {
                counts: read.sum(&by_gpu, Counter::Plain(&GPU_STEPS))?,
                seconds: read.sum(&by_gpu, Counter::Plain(&GPU_STEP_TIME))?,
            };
            measured.busy = read.sum("by (gpu)", Counter::Plain(&GPU_BUSY))?;
            measured.throttled = read.card_mean(&CARD_THROTTLED, "reason")?;
            measured.clocks = read.card_mean(&CARD_CLOCK, "clock_domain")?;
        }
        Ok(measured)
    }
}
