//! The intervals in which a GPU was busy, so that overlapping work is counted once.

use std::collections::BTreeMap;

/// Some seconds of single kernels, or many minutes of whole graphs.
const MAX_INTERVALS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Busy {
    /// From start to end. No two touch.
    intervals: BTreeMap<u64, u64>,
    /// What ran before this moment has been forgotten.
    known_since: u64,
}

impl Busy {
    /// Adds work, and gives the nanoseconds of it that no other covers, if that can be known.
    pub fn add(&mut self, start: u64, end: u64) -> Option<u64> {
        if start < self.known_since {
            return None;
        }
        let (mut own, mut merged) = (end - start, (start, end));
        while let Some((&from, &to)) = self.intervals.range(..=end).next_back()
            && to >= start
        {
            self.intervals.remove(&from);
            own -= to.min(end) - from.max(start);
            merged = (merged.0.min(from), merged.1.max(to));
        }
        self.intervals.insert(merged.0, merged.1);
        if self.intervals.len() > MAX_INTERVALS
            && let Some((_, end)) = self.intervals.pop_first()
        {
            self.known_since = end;
        }
        Some(own)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_any_order_work_gets_the_moments_that_none_before_it_had() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut busy, mut moments) = (Busy::default(), [false; 240]);
            for _ in 0..30 {
                let start = random.usize(..200);
                let end = start + random.usize(..40);
                let free = moments[start..end].iter().filter(|&&taken| !taken).count();
                moments[start..end].fill(true);
                assert_eq!(busy.add(start as u64, end as u64), Some(free as u64));
            }
        }
    }

    #[test]
    fn work_from_before_what_is_remembered_gets_no_guess() {
        let mut busy = Busy::default();
        for at in 0..=MAX_INTERVALS as u64 {
            busy.add(at * 10, at * 10 + 5);
        }
        assert_eq!(busy.intervals.len(), MAX_INTERVALS);
        assert_eq!(busy.add(2, 7), None);
        assert_eq!(busy.add(7, 12), Some(3));
    }
}
