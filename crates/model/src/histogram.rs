//! The one histogram of durations: sparse counts on a [`Grid`], with an exact count and sum.

use std::time::{Duration, SystemTime};

use crate::{Grid, Layout};

/// The span that an observation came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    /// The W3C trace id.
    pub trace_id: u128,
    /// The W3C span id.
    pub span_id: u64,
}

/// One observation that links a bucket to a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exemplar {
    /// The duration observed.
    pub value: Duration,
    /// When it was counted.
    pub time: SystemTime,
    /// Where it came from.
    pub trace: TraceContext,
}

/// A distribution of durations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    layout: Layout,
    /// Non-zero counts, sorted by cell.
    cells: Vec<(u16, u64)>,
    count: u64,
    /// A thousand concurrent requests would fill 64 bits of nanoseconds in seven months.
    sum: u128,
    min: u64,
    max: u64,
    /// The newest exemplar of each classic bucket, sorted by bucket.
    exemplars: Vec<(usize, Exemplar)>,
}

impl Histogram {
    /// An empty histogram.
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            cells: Vec::new(),
            count: 0,
            sum: 0,
            min: u64::MAX,
            max: 0,
            exemplars: Vec::new(),
        }
    }

    /// A histogram from counts made elsewhere on the same grid, or none if a cell is not on it.
    ///
    /// `min` and `max` are in nanoseconds. Where one lies outside the outermost counted cell, that
    /// cell's edge takes its place.
    pub fn from_cells(
        layout: Layout,
        cells: impl IntoIterator<Item = (usize, u64)>,
        sum_nanos: u128,
        (min, max): (u64, u64),
    ) -> Option<Self> {
        let mut histogram = Self::new(layout);
        for (cell, count) in cells {
            if cell >= layout.grid().cells() {
                return None;
            }
            histogram.add(cell, count);
        }
        histogram.sum = sum_nanos;
        histogram.set_extremes(min, max);
        Some(histogram)
    }

    fn set_extremes(&mut self, min: u64, max: u64) {
        let (Some(first), Some(last)) = (self.cells.first(), self.cells.last()) else {
            return;
        };
        let [first, last] = [first, last].map(|&(cell, _)| self.grid().range(cell.into()));
        self.min = if first.contains(&min) {
            min
        } else {
            *first.start()
        };
        self.max = if last.contains(&max) {
            max
        } else {
            *last.end()
        }
        .max(self.min);
    }

    fn add(&mut self, cell: usize, count: u64) {
        if count == 0 {
            return;
        }
        self.count = self.count.saturating_add(count);
        match find(&self.cells, cell, |&(cell, _)| cell.into()) {
            Ok(at) => self.cells[at].1 = self.cells[at].1.saturating_add(count),
            Err(at) => self.cells.insert(at, (cell as u16, count)),
        }
    }

    /// Counts `count` observations that share `total` equally. Returns false, and counts nothing,
    /// if a share is above [`MAX_DURATION`](crate::MAX_DURATION).
    pub fn observe(&mut self, total: Duration, count: u64) -> bool {
        if count == 0 {
            return true;
        }
        let each = saturating_nanos(total) / count;
        let Some(cell) = self.grid().cell(each) else {
            return false;
        };
        self.add(cell, count);
        self.sum = self.sum.saturating_add(total.as_nanos());
        self.min = self.min.min(each);
        self.max = self.max.max(each);
        true
    }

    /// Makes `exemplar` that of its classic bucket.
    pub fn set_exemplar(&mut self, exemplar: Exemplar) {
        let grid = self.grid();
        let Some(cell) = grid.cell(saturating_nanos(exemplar.value)) else {
            return;
        };
        let bucket = grid.classic_bucket(cell);
        match find(&self.exemplars, bucket, |&(bucket, _)| bucket) {
            Ok(at) => self.exemplars[at].1 = exemplar,
            Err(at) => self.exemplars.insert(at, (bucket, exemplar)),
        }
    }

    /// Adds `other`.
    ///
    /// # Panics
    /// If the layouts differ.
    pub fn merge(&mut self, other: &Self) {
        assert_eq!(
            self.layout, other.layout,
            "histograms merge only on one grid"
        );
        for (cell, count) in other.cells() {
            self.add(cell, count);
        }
        self.sum = self.sum.saturating_add(other.sum);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        for &(_, exemplar) in &other.exemplars {
            self.set_exemplar(exemplar);
        }
    }

    /// What was counted after `earlier`, an older state of this histogram. The result's minimum
    /// and maximum are only bounds, unless `earlier` is empty.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut delta = Self::new(self.layout);
        for &(cell, count) in &self.cells {
            let before = earlier.cells.binary_search_by_key(&cell, |&(cell, _)| cell);
            let before = before.map_or(0, |at| earlier.cells[at].1);
            delta.add(cell.into(), count.saturating_sub(before));
        }
        delta.sum = self.sum.saturating_sub(earlier.sum);
        delta.set_extremes(self.min, self.max);
        let is_new = |exemplar: &&(usize, Exemplar)| !earlier.exemplars.contains(exemplar);
        delta.exemplars = self.exemplars.iter().filter(is_new).copied().collect();
        delta
    }

    /// The layout that this histogram was made with.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Its grid, which has the scale and the classic bounds.
    pub fn grid(&self) -> &'static Grid {
        self.layout.grid()
    }

    /// The cells that hold something, with their counts, in rising order.
    pub fn cells(&self) -> impl Iterator<Item = (usize, u64)> + '_ {
        self.cells.iter().map(|&(cell, count)| (cell.into(), count))
    }

    /// The number of observations.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their sum in nanoseconds.
    pub fn sum_nanos(&self) -> u128 {
        self.sum
    }

    /// Their sum in seconds.
    pub fn sum_seconds(&self) -> f64 {
        self.sum as f64 / 1e9
    }

    /// The shortest observation.
    pub fn min(&self) -> Option<Duration> {
        (self.count > 0).then(|| Duration::from_nanos(self.min))
    }

    /// The longest observation.
    pub fn max(&self) -> Option<Duration> {
        (self.count > 0).then(|| Duration::from_nanos(self.max))
    }

    /// The observation of rank ⌈`q` × count⌉, within 4.4% for ops and 2.2% for the rest.
    pub fn quantile(&self, q: f64) -> Option<Duration> {
        let rank = ((q * self.count as f64).ceil() as u64).clamp(1, self.count.max(1));
        if rank == self.count {
            return self.max();
        }
        let mut seen = 0u64;
        let (cell, _) = self.cells().find(|&(_, count)| {
            seen = seen.saturating_add(count);
            seen >= rank
        })?;
        Some(Duration::from_nanos(self.typical(cell).round() as u64))
    }

    /// The standard deviation, with each observation taken at the middle of its cell.
    pub fn standard_deviation(&self) -> Option<Duration> {
        let mean_of = |f: &dyn Fn(f64) -> f64| {
            let terms = self
                .cells()
                .map(|(cell, count)| f(self.typical(cell)) * count as f64);
            terms.sum::<f64>() / self.count as f64
        };
        (self.count > 0).then(|| {
            let mean = mean_of(&|nanos| nanos);
            Duration::from_nanos(mean_of(&|nanos| (nanos - mean).powi(2)).sqrt() as u64)
        })
    }

    /// The harmonic mean of a cell's ends, which has the least relative error to both.
    fn typical(&self, cell: usize) -> f64 {
        let range = self.grid().range(cell);
        let low = self.min.max(*range.start()) as f64;
        let high = self.max.min(*range.end()) as f64;
        if high == 0.0 {
            0.0
        } else {
            2.0 * low * high / (low + high)
        }
    }

    /// The count in each classic bucket, not cumulative: one for each of [`Grid::bounds`], then
    /// one for `+Inf`.
    pub fn classic_counts(&self) -> Vec<u64> {
        let grid = self.grid();
        let mut counts = vec![0u64; grid.bounds().len() + 1];
        for (cell, count) in self.cells() {
            let bucket = &mut counts[grid.classic_bucket(cell)];
            *bucket = bucket.saturating_add(count);
        }
        counts
    }

    /// The observations that are exactly zero, which no exponential bucket holds.
    pub fn zero_count(&self) -> u64 {
        self.cells()
            .next()
            .filter(|&(cell, _)| cell == 0)
            .map_or(0, |(_, count)| count)
    }

    /// The exponential buckets that hold something, as index and count, in rising order. Indexes
    /// are OpenTelemetry's; Prometheus's are one higher.
    pub fn exponential_counts(&self) -> Vec<(i32, u64)> {
        let grid = self.grid();
        let mut buckets: Vec<(i32, u64)> = Vec::with_capacity(self.cells.len());
        for (cell, count) in self.cells().filter(|&(cell, _)| cell != 0) {
            let index = grid.exponential_bucket(cell);
            match buckets.last_mut() {
                Some((last, sum)) if *last == index => *sum = sum.saturating_add(count),
                _ => buckets.push((index, count)),
            }
        }
        buckets
    }

    /// The exemplars, each with the index of its classic bucket, in rising order.
    pub fn exemplars(&self) -> &[(usize, Exemplar)] {
        &self.exemplars
    }
}

/// A binary search of strictly rising keys, among only the places that the first and last key leave
/// possible. A busy histogram has few gaps, and so few places.
fn find<T>(items: &[T], key: usize, key_of: impl Fn(&T) -> usize) -> Result<usize, usize> {
    let (Some(first), Some(last)) = (items.first(), items.last()) else {
        return Err(0);
    };
    let latest = key.saturating_sub(key_of(first)).min(items.len() - 1);
    let earliest = (items.len() - 1).saturating_sub(key_of(last).saturating_sub(key));
    let among = &items[earliest..=latest];
    (among.binary_search_by_key(&key, key_of))
        .map(|at| earliest + at)
        .map_err(|at| earliest + at)
}

pub(crate) fn saturating_nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
