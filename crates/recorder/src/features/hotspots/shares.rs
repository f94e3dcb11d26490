//! How much CPU time each sample stands for.
//!
//! The kernel fires a timer at most once a tick, and merges pending signals, so a sample may stand
//! for more than one period. The process's timer also favours whichever core ticks first, so its
//! samples do not show how the time splits between threads. A thread that has run for a period
//! therefore gets its own timer, and its CPU time is divided among its own samples. The time of
//! new, brief and nearly idle threads is pooled, and divided among the process timer's samples.

use std::collections::HashMap;
use std::{mem, time::Duration};

use super::ADD_UP_EVERY;

/// CPU clocks at one moment, in seconds like every time here.
pub(super) struct Clocks {
    pub(super) process: f64,
    pub(super) threads: HashMap<i32, f64>,
}

/// Where a sample came from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) thread: i32,
    pub(super) by_own_timer: bool,
}

/// `T` is a thread's timer, which stops when it is dropped.
pub(super) struct Shares<T> {
    period: Duration,
    start_timer: fn(i32, Duration) -> Option<T>,
    process: f64,
    threads: HashMap<i32, Thread<T>>,
    /// Pooled time that no sample has yet. It is negative while the process's clock lags behind.
    pool: f64,
    unsampled: f64,
}

struct Thread<T> {
    clock: f64,
    /// With a timer, its CPU time that no sample has yet. Without, all that it added to the pool.
    owed: f64,
    timer: Option<T>,
}

impl<T> Thread<T> {
    fn at(clock: f64) -> Self {
        Self {
            clock,
            owed: 0.0,
            timer: None,
        }
    }
}

impl<T> Shares<T> {
    pub(super) fn new(
        period: Duration,
        start_timer: fn(i32, Duration) -> Option<T>,
        start: &Clocks,
    ) -> Self {
        let threads = start.threads.iter();
        Self {
            period,
            start_timer,
            process: start.process,
            threads: HashMap::from_iter(threads.map(|(&id, &clock)| (id, Thread::at(clock)))),
            pool: 0.0,
            unsampled: 0.0,
        }
    }

    pub(super) fn threads(&self) -> impl Iterator<Item = i32> {
        self.threads.keys().copied()
    }

    /// The seconds that each sample stands for. A sample gets `None` if the process's timer took it
    /// on a thread that has its own timer.
    pub(super) fn share(&mut self, now: &Clocks, samples: &[Origin]) -> Vec<Option<f64>> {
        let is_wanted = |origin: &Origin| origin.by_own_timer || !self.is_timed(origin.thread);
        let wanted = Vec::from_iter(samples.iter().map(is_wanted));
        self.book(now);

        // `None` is the pool.
        let account = |origin: &Origin| Some(origin.thread).filter(|&id| self.is_timed(id));
        let accounts = (samples.iter().zip(wanted))
            .map(|(origin, wanted)| wanted.then(|| account(origin)))
            .collect::<Vec<_>>();
        let mut each = HashMap::<_, f64>::new();
        for &account in accounts.iter().flatten() {
            *each.entry(account).or_default() += 1.0;
        }
        for (&account, samples) in &mut each {
            let thread = account.and_then(|id| self.threads.get_mut(&id));
            let owed = thread.map_or(&mut self.pool, |thread| &mut thread.owed);
            let paid = owed.max(0.0);
            *owed -= paid;
            *samples = paid / *samples;
        }
        Vec::from_iter(accounts.iter().map(|account| Some(each[&(*account)?])))
    }

    fn book(&mut self, now: &Clocks) {
        let passed = now.process - mem::replace(&mut self.process, now.process);
        self.pool += passed;
        for (&id, &clock) in &now.threads {
            // A thread that is seen late is charged no more than the process used since last time.
            let first_seen = Thread::at((clock - passed).max(0.0));
            let thread = self.threads.entry(id).or_insert(first_seen);
            let ran = clock - mem::replace(&mut thread.clock, clock);
            if thread.timer.is_none() && thread.owed + ran >= self.period.as_secs_f64() {
                thread.timer = (self.start_timer)(id, self.period);
                thread.owed = 0.0;
            }
            thread.owed += ran;
            if thread.timer.is_some() {
                self.pool -= ran;
            }
        }
        // An ended thread's last samples count as pooled, so its remaining time joins the pool. If
        // more than `most` remains, the thread blocked the signal and no sample covers that time.
        let most = (self.period + ADD_UP_EVERY).as_secs_f64();
        let ended = (self.threads).extract_if(|id, _| !now.threads.contains_key(id));
        for (_, thread) in ended.filter(|(_, thread)| thread.timer.is_some()) {
            if thread.owed <= most {
                self.pool += thread.owed;
            } else {
                self.unsampled += thread.owed;
            }
        }
    }

    /// Leaves out time that `thread` spent on the sampler's own work.
    pub(super) fn excuse(&mut self, thread: i32, seconds: f64) {
        self.process += seconds;
        (self.threads.entry(thread)).and_modify(|thread| thread.clock += seconds);
    }

    /// The time that no sample stands for.
    pub(super) fn finish(mut self, now: &Clocks) -> f64 {
        self.book(now);
        let timed = self.threads.values().filter(|of| of.timer.is_some());
        (self.unsampled + self.pool + timed.map(|thread| thread.owed).sum::<f64>()).max(0.0)
    }

    fn is_timed(&self, id: i32) -> bool {
        (self.threads.get(&id)).is_some_and(|thread| thread.timer.is_some())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn clocks(process: f64, threads: &[(i32, f64)]) -> Clocks {
        let threads = threads.iter().copied().collect();
        Clocks { process, threads }
    }

    fn each_second(start: &Clocks) -> Shares<()> {
        Shares::new(Duration::from_secs(1), |_, _| Some(()), start)
    }

    fn own(thread: i32) -> Origin {
        Origin {
            thread,
            by_own_timer: true,
        }
    }

    fn shared(thread: i32) -> Origin {
        Origin {
            thread,
            by_own_timer: false,
        }
    }

    /// Threads 1 and 2 have run for a second each, and have their timers.
    fn two_timed() -> Shares<()> {
        let mut shares = each_second(&clocks(0.0, &[]));
        let now = clocks(2.0, &[(1, 1.0), (2, 1.0)]);
        assert_eq!(shares.share(&now, &[shared(1), shared(2)]), [Some(1.0); 2]);
        shares
    }

    #[test]
    fn a_thread_gets_its_own_time_however_many_samples_it_took() {
        let now = clocks(10.0, &[(1, 3.0), (2, 7.0)]);
        assert_eq!(
            two_timed().share(&now, &[own(1), shared(1), own(1), own(2)]),
            [Some(1.0), None, Some(1.0), Some(6.0)]
        );
    }

    #[test]
    fn a_new_thread_that_took_no_signal_keeps_its_time_for_its_first_sample() {
        let mut shares = each_second(&clocks(0.0, &[]));
        let now = clocks(10.0, &[(1, 7.0), (2, 3.0)]);
        assert_eq!(shares.share(&now, &[shared(1)]), [Some(7.0)]);
        assert_eq!(shares.share(&now, &[own(2)]), [Some(3.0)]);
    }

    #[test]
    fn threads_that_came_and_went_share_what_the_others_did_not_use() {
        let now = clocks(9.0, &[(1, 4.0), (2, 1.0)]);
        assert_eq!(
            two_timed().share(&now, &[own(1), shared(8), shared(9)]),
            [Some(3.0), Some(2.0), Some(2.0)]
        );
    }

    #[test]
    fn the_time_of_a_thread_without_samples_goes_to_no_other_even_when_it_ends() {
        let mut shares = two_timed();
        let now = clocks(8.0, &[(1, 2.0), (2, 6.0)]);
        assert_eq!(shares.share(&now, &[own(1)]), [Some(1.0)]);
        let now = clocks(8.5, &[(1, 2.0)]);
        assert_eq!(shares.share(&now, &[shared(9)]), [Some(0.5)]);
        assert_eq!(shares.finish(&now), 5.0);
    }

    #[test]
    fn an_old_thread_that_is_seen_late_does_not_bring_its_past() {
        let mut shares = each_second(&clocks(50.0, &[]));
        let now = clocks(52.0, &[(1, 52.0)]);
        assert_eq!(shares.share(&now, &[shared(1)]), [Some(2.0)]);
    }

    #[test]
    fn only_time_since_the_start_earns_a_timer() {
        let mut shares = each_second(&clocks(50.0, &[(1, 50.0)]));
        shares.share(&clocks(52.5, &[(1, 50.5), (2, 2.0)]), &[]);
        assert_eq!([1, 2].map(|id| shares.is_timed(id)), [false, true]);
    }

    #[test]
    fn the_samplers_own_work_is_left_out() {
        let mut shares = two_timed();
        shares.excuse(1, 2.0);
        shares.excuse(2, 0.5);
        let now = clocks(6.0, &[(1, 4.0), (2, 1.5)]);
        let seconds = shares.share(&now, &[own(1), shared(8)]);
        assert_eq!(seconds, [Some(1.0), Some(0.5)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// In a round, each of four threads runs for a time, is sampled or not, and may then end.
        #[test]
        fn all_cpu_time_is_counted_once(rounds: Vec<[(u8, Option<bool>, bool); 4]>) {
            let mut now = clocks(0.0, &[]);
            let start_timer = |id, _| (id % 3 > 0).then_some(());
            let mut shares = Shares::new(Duration::from_secs(100), start_timer, &now);
            let (mut ids, mut counted) = ([0, 1, 2, 3], 0.0);
            for round in rounds {
                let mut samples = Vec::new();
                for (id, (ran, sample, ends)) in ids.iter_mut().zip(round) {
                    now.process += f64::from(ran);
                    *now.threads.entry(*id).or_default() += f64::from(ran);
                    samples.extend(sample.map(|by_own_timer| Origin { thread: *id, by_own_timer }));
                    if ends {
                        now.threads.remove(id);
                        *id += 4;
                    }
                }
                counted += shares.share(&now, &samples).into_iter().flatten().sum::<f64>();
            }
            prop_assert!((counted + shares.finish(&now) - now.process).abs() < 1e-6);
        }
    }
}
