//! One service's slices: of a tick each for the last hour, and of five minutes each for a day.

use std::time::{Duration, SystemTime};

use inferometer_analysis::judge::Judged;
use inferometer_model::window::{Checkpoint, Requests, Window};
use inferometer_model::{Latency, Service, Totals};

use super::slice::{Flow, Level, Quotient, Slice, narrowed};
use super::sums::{Series, SeriesTable, Sums, add_up};
use crate::store::judging::unix_seconds;

const FINE_FOR: f64 = 3600.0;
const COARSE: f64 = 300.0;
const KEPT_FOR: f64 = 86_400.0;
/// A sender whose batches are further apart than this many seconds is taken to have paused.
const LONGEST_BATCH: f64 = 15.0;

#[derive(Default)]
pub(crate) struct Timeline {
    series: SeriesTable,
    /// Oldest first.
    slices: Vec<Slice>,
    /// The time since the last of them, as a page last asked for it.
    open: Option<Slice>,
    mark: Option<Mark>,
    has_skipped_kernels: bool,
    slice_bytes: usize,
}

/// The state at the end of a slice.
struct Mark {
    time: f64,
    /// When the service began to count.
    since: SystemTime,
    sums: Sums<f64>,
    /// When each flow's last batch came, if that was just before.
    arrivals: [Option<f64>; Flow::ALL.len()],
}

/// Some slices added up.
pub(crate) struct Span {
    pub(crate) start: f64,
    pub(crate) end: f64,
    pub(crate) window: Window,
    pub(crate) judged: Judged,
}

impl Timeline {
    /// Oldest first. There are gaps where the service was gone.
    pub(crate) fn slices(&self) -> impl DoubleEndedIterator<Item = &Slice> + Clone {
        self.slices.iter().chain(&self.open)
    }

    /// The end of the last slice with any work, or zero.
    pub(crate) fn last_work(&self) -> f64 {
        (self.slices().rfind(|slice| slice.has_work())).map_or(0.0, |slice| slice.end)
    }

    /// The slices that reach into the time from `start` to `end`, unless there are none.
    pub(crate) fn span(&self, start: f64, end: f64) -> Option<Span> {
        let slices = (self.slices()).filter(|slice| slice.end > start && slice.start < end);
        let (start, end) = (
            slices.clone().next()?.start,
            slices.clone().next_back()?.end,
        );
        let mut totals = self.series.zeros();
        totals.has_skipped_kernels = self.has_skipped_kernels;
        let sums = add_up(slices.clone().flat_map(Slice::numbers));
        self.series.write(&sums, |_| true, &mut totals);
        let elapsed = Duration::try_from_secs_f64(end - start).ok();
        let mut judged = Judged::default();
        (slices.filter_map(Slice::judged)).for_each(|more| judged.add(more));
        Some(Span {
            start,
            end,
            window: Window::since(&Checkpoint::default(), &totals.with_gpus_apart(), elapsed),
            judged,
        })
    }

    /// The latencies of tokens in `slices`. This is much cheaper than a whole span.
    pub(crate) fn latencies(&self, slices: &[&Slice]) -> Requests {
        use Latency::{FirstToken, InterToken, PerOutputToken};
        let of_tokens = |series: &Series| {
            matches!(
                series,
                Series::Latency(FirstToken(_) | InterToken | PerOutputToken(_))
            )
        };
        let mut totals = Totals::default();
        (slices.iter()).for_each(|slice| self.series.write(&slice.sums, of_tokens, &mut totals));
        Window::since(&Checkpoint::default(), &totals, None).requests
    }

    pub(super) fn add_slice(&mut self, service: &Service, now: f64, judged: Option<Judged>) {
        let (mut slice, mark) = self.cut(service, now);
        slice.judged = judged.map(Box::new);
        self.slice_bytes += slice.bytes();
        self.slices.push(slice);
        (self.mark, self.open) = (Some(mark), None);
    }

    pub(super) fn set_open_slice(&mut self, service: &Service, now: f64) {
        // A tick may have come since the caller took its snapshot.
        let is_new = self.mark.as_ref().is_none_or(|mark| now > mark.time);
        self.open = is_new.then(|| self.cut(service, now).0);
    }

    /// The slice from the last mark until `now`, and the mark that follows it.
    fn cut(&mut self, service: &Service, now: f64) -> (Slice, Mark) {
        let totals = &service.totals;
        self.has_skipped_kernels = totals.has_skipped_kernels;
        let arrivals = Flow::ALL.map(|flow| flow.last_arrival(totals));
        let mark = Mark {
            time: now,
            since: service.since,
            sums: self.series.read(totals),
            arrivals: arrivals.map(|time| time.filter(|time| now - time < LONGEST_BATCH)),
        };
        let earlier = (self.mark.as_ref()).filter(|earlier| earlier.since == service.since);
        let less = (earlier.iter().flat_map(|of| &of.sums)).map(|&(slot, sum)| (slot, -sum));
        let sums = add_up(mark.sums.iter().copied().chain(less));
        let start = earlier.map_or(unix_seconds(service.since), |earlier| earlier.time);

        // A service's first batch may cover any length of time, so its first slice has no rates.
        let mut flows = [Quotient::default(); Flow::ALL.len()];
        if let Some(earlier) = earlier {
            let mut rises = Totals::default();
            let is_counted = |of: &Series| !matches!(of, Series::Calls(_) | Series::SelfTime(_));
            self.series.write(&sums, is_counted, &mut rises);
            let window = Window::since(&Checkpoint::default(), &rises, None);
            for at in (0..flows.len()).filter(|&at| arrivals[at].is_some()) {
                // What came in batches was done from one batch to another, and not from tick to tick.
                let (from, to) =
                    (earlier.arrivals[at].zip(mark.arrivals[at])).unwrap_or((start, now));
                flows[at] = Quotient(Flow::ALL[at].amount(&window) as f32, (to - from) as f32);
            }
        }
        let level = |gauge| {
            totals
                .gauges
                .get(&gauge)
                .map(|&level| Quotient(level as f32, 1.0))
        };
        let slice = Slice {
            start: start.min(now.next_down()),
            end: now,
            sums: narrowed(&sums),
            judged: None,
            flows,
            levels: Level::GAUGES.map(|gauge| level(gauge).unwrap_or_default()),
        };
        (slice, mark)
    }

    /// Coarsens and forgets what has grown old, and returns whether anything is left.
    pub(super) fn age(&mut self, now: f64) -> bool {
        // Slices that end after `now` are from before the clock was set back.
        (self.slices).retain(|slice| (0.0..KEPT_FOR).contains(&(now - slice.end)));
        let period = |slice: &Slice| (slice.start / COARSE).floor();
        self.join(|earlier, later| now - later.end > FINE_FOR && period(earlier) == period(later));
        !self.slices.is_empty() || self.open.take().is_some()
    }

    /// Joins every two slices of the older half, unless there are too few.
    pub(super) fn coarsen(&mut self) -> bool {
        let (before, mut seen) = (self.slices.len(), 0);
        self.join(|_, _| {
            seen += 1;
            seen % 2 == 1 && seen <= before / 2
        });
        self.slices.shrink_to_fit();
        self.slices.len() < before
    }

    fn join(&mut self, mut belong_together: impl FnMut(&Slice, &Slice) -> bool) {
        self.slices.dedup_by(|later, earlier| {
            let joins = belong_together(earlier, later);
            if joins {
                earlier.absorb(later);
            }
            joins
        });
        self.slice_bytes = self.slices.iter().map(Slice::bytes).sum();
    }

    pub(super) fn bytes(&self) -> usize {
        let mark = (self.mark.as_ref()).map_or(0, |mark| size_of_val(&*mark.sums));
        let list = self.slices.capacity() * size_of::<Slice>();
        size_of::<Self>() + self.series.bytes() + mark + list + self.slice_bytes
    }
}
