//! Adds stacks up into self and inclusive time, in memory that follows the size of the program.

use std::collections::{HashMap, HashSet};

use inferometer_analysis::report::table::percent;
use inferometer_analysis::report::{HotspotRow, Hotspots};

use super::signal::{Extent, MAX_DEPTH};
use super::symbols::Place;

/// A list keeps this many rows by self time, and as many by inclusive time.
const ROWS: usize = 100;
/// Below this many samples, a share may be off by more than ten points, 1 time in 20.
const FEW_SAMPLES: u64 = 100;
/// A smaller share of the time is not worth a note.
const NOTABLE: f64 = 0.01;

#[derive(Default)]
pub(super) struct Profile {
    samples: u64,
    seconds: f64,
    functions: Times,
    lines: Times,
    without_callers: f64,
    without_line: f64,
    too_deep: f64,
    lost: f64,
    unsampled: f64,
}

impl Profile {
    /// Counts a stack, innermost first, that stands for `seconds`.
    pub(super) fn add(&mut self, stack: &[Place], extent: Extent, seconds: f64) {
        self.samples += 1;
        self.seconds += seconds;
        let functions = stack.iter().map(|place| Place {
            line: None,
            ..place.clone()
        });
        self.functions.add(functions, seconds);
        self.lines.add(stack.iter().cloned(), seconds);
        match extent {
            Extent::Whole => {}
            Extent::TooDeep => self.too_deep += seconds,
            Extent::NoCallers => self.without_callers += seconds,
        }
        if extent != Extent::NoCallers && stack.first().is_some_and(|place| place.line.is_none()) {
            self.without_line += seconds;
        }
    }

    /// Counts time in which no sample fell.
    pub(super) fn pass(&mut self, seconds: f64) {
        self.seconds += seconds;
        self.unsampled += seconds;
    }

    pub(super) fn lose(&mut self, seconds: f64) {
        self.seconds += seconds;
        self.lost += seconds;
    }

    pub(super) fn hotspots(&self) -> Hotspots {
        let mut hotspots = Hotspots::default();
        hotspots.samples = self.samples;
        hotspots.cpu_seconds = self.seconds;
        hotspots.functions = self.functions.rows(|_| true);
        hotspots.lines = self.lines.rows(|place| place.line.is_some());
        hotspots
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let too_deep = format!("was under more than {MAX_DEPTH} calls; the outer ones lack it.");
        let gaps = [
            (
                self.without_callers,
                "was in the C library, the loader or the unwinder, where a stack cannot be taken \
                 safely. It counts there, and not in its callers' inclusive time.",
            ),
            (
                self.without_line,
                "was in code with no source line. For lines, build with `debug = \"limited\"` in \
                 Cargo's profile, and do not strip.",
            ),
            (self.too_deep, &too_deep),
            (
                self.lost,
                "is in no row, since samples came faster than they were added up. Choose a lower \
                 frequency.",
            ),
            (
                self.unsampled,
                "is in no row, since no sample fell in it. Sample for longer, and see that busy \
                 threads do not block SIGPROF.",
            ),
        ];
        let gaps = gaps.map(|(seconds, what)| (seconds / self.seconds, what));
        let gaps = gaps.into_iter().filter(|(share, _)| *share >= NOTABLE);
        let few = (self.samples < FEW_SAMPLES).then(|| {
            format!("Hotspots from under {FEW_SAMPLES} samples are rough. Sample for longer.")
        });
        gaps.map(|(share, what)| format!("{} of the sampled CPU time {what}", percent(share)))
            .chain(few)
            .collect()
    }
}

#[derive(Default)]
struct Times(HashMap<Place, Time>);

#[derive(Clone, Copy, Default)]
struct Time {
    own: f64,
    inclusive: f64,
}

impl Times {
    fn add(&mut self, stack: impl Iterator<Item = Place>, seconds: f64) {
        let mut seen = HashSet::new();
        for (depth, place) in stack.enumerate() {
            if seen.insert(place.clone()) {
                let time = self.0.entry(place).or_default();
                time.inclusive += seconds;
                if depth == 0 {
                    time.own += seconds;
                }
            }
        }
    }

    /// The runtime's functions that only call others are left out, since a dozen of them
    /// lie under every thread.
    fn rows(&self, wanted: impl Fn(&Place) -> bool) -> Vec<HotspotRow> {
        let mut rows = Vec::from_iter(self.0.iter());
        rows.retain(|(place, time)| wanted(place) && (time.own > 0.0 || !place.in_runtime));
        rows.sort_by(|a, b| b.1.inclusive.total_cmp(&a.1.inclusive).then(a.0.cmp(b.0)));
        let mut rows = Vec::from_iter(rows.into_iter().enumerate());
        rows.sort_by(|(_, a), (_, b)| b.1.own.total_cmp(&a.1.own));
        (rows.into_iter().enumerate())
            .filter(|&(by_self, (by_inclusive, _))| by_self.min(by_inclusive) < ROWS)
            .map(|(_, (_, (place, time)))| {
                let mut row = HotspotRow::default();
                row.function = place.function.to_string();
                row.file = place.file.as_deref().map(Into::into);
                row.line = place.line;
                row.self_seconds = time.own;
                row.inclusive_seconds = time.inclusive;
                row
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(function: &str, line: Option<u32>) -> Place {
        Place {
            function: function.into(),
            file: line.map(|_| "main.rs".into()),
            line,
            in_runtime: false,
        }
    }

    fn times(rows: &[HotspotRow]) -> Vec<(&str, Option<u32>, f64, f64)> {
        (rows.iter())
            .map(|row| {
                (
                    &*row.function,
                    row.line,
                    row.self_seconds,
                    row.inclusive_seconds,
                )
            })
            .collect()
    }

    #[test]
    fn recursion_counts_once() {
        let mut profile = Profile::default();
        let stack = [("walk", 2), ("walk", 3), ("walk", 3), ("main", 9)];
        let stack = stack.map(|(function, line)| at(function, Some(line)));
        profile.add(&stack, Extent::Whole, 2.0);
        profile.add(&stack[1..], Extent::Whole, 1.0);
        let hotspots = profile.hotspots();
        assert_eq!(
            times(&hotspots.functions),
            [("walk", None, 3.0, 3.0), ("main", None, 0.0, 3.0)]
        );
        assert_eq!(
            times(&hotspots.lines)[..2],
            [("walk", Some(2), 2.0, 2.0), ("walk", Some(3), 1.0, 3.0)]
        );
    }

    #[test]
    fn without_debug_info_there_are_functions_and_a_note() {
        let mut profile = Profile::default();
        profile.add(&[at("work", None)], Extent::Whole, 3.0);
        profile.lose(1.0);
        let (hotspots, notes) = (profile.hotspots(), profile.notes());
        assert_eq!(times(&hotspots.functions), [("work", None, 3.0, 3.0)]);
        assert_eq!(hotspots.lines, []);
        assert!(notes[0].starts_with("75.0%") && notes[0].contains("no source line"));
        assert!(notes[1].starts_with("25.0%") && notes[1].contains("in no row"));
    }

    #[test]
    fn rows_are_bounded_and_keep_a_caller_with_no_self_time() {
        let mut profile = Profile::default();
        for n in 1..=1000 {
            let stack = [at(&format!("f{n}"), None), at("main", None)];
            profile.add(&stack, Extent::Whole, f64::from(n));
        }
        let functions = profile.hotspots().functions;
        let rows = times(&functions);
        assert_eq!(rows.len(), 101);
        assert_eq!(rows[0], ("f1000", None, 1000.0, 1000.0));
        assert_eq!(rows[100], ("main", None, 0.0, 500_500.0));
    }
}
