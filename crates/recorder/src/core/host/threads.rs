//! How long threads waited for a core. The kernel keeps this for each thread, until it exits.

use std::{cmp::Reverse, collections::HashMap};

use procfs_core::{FromRead, process::Schedstat};

use super::clocks;

#[derive(Default)]
pub(super) struct Threads(HashMap<i32, Thread, foldhash::fast::RandomState>);

/// In nanoseconds, like every time here.
#[derive(Clone, Copy, Default)]
struct Thread {
    ran: u64,
    /// The part of `ran` since `waited` was read.
    unread: u64,
    waited: Option<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Rise {
    /// Of all threads together.
    pub(super) wait: Option<u64>,
    /// Of the thread that ran most.
    pub(super) longest_run: u64,
}

impl Threads {
    /// Reads the wait of at most `files` threads.
    pub(super) fn rise(&mut self, files: usize) -> Option<Rise> {
        let running = clocks::of_threads(self.0.keys().copied());
        self.advance(running.into_iter(), files, waited)
    }

    /// A thread's clock costs far less to read than its file, and a wait is booked when it ends. So
    /// the files of those that ran most are read first, and of those that did not run, never.
    fn advance(
        &mut self,
        running: impl Iterator<Item = (i32, u64)>,
        files: usize,
        waited: impl Fn(i32) -> Option<u64>,
    ) -> Option<Rise> {
        let known = std::mem::take(&mut self.0);
        let mut rise = Rise::default();
        for (id, ran) in running {
            // A clock that went back is that of a new thread with an old number.
            let before = known.get(&id).filter(|before| before.ran <= ran);
            let before = before.copied().unwrap_or_default();
            rise.longest_run = rise.longest_run.max(ran - before.ran);
            let thread = Thread {
                ran,
                unread: before.unread + (ran - before.ran),
                ..before
            };
            self.0.insert(id, thread);
        }

        let mut due = Vec::from_iter(self.0.iter_mut().filter(|(_, thread)| thread.unread > 0));
        due.sort_unstable_by_key(|(_, thread)| Reverse(thread.unread));
        let mut wait = 0;
        for (&id, thread) in due.into_iter().take(files) {
            thread.unread = 0;
            if let Some(now) = waited(id) {
                wait += now.saturating_sub(thread.waited.replace(now).unwrap_or(0));
            }
        }
        let is_kept = self.0.values().any(|thread| thread.waited.is_some());
        rise.wait = is_kept.then_some(wait);
        (!self.0.is_empty()).then_some(rise)
    }
}

fn waited(id: i32) -> Option<u64> {
    let stat = Schedstat::from_file(format!("/proc/self/task/{id}/schedstat")).ok()?;
    // A kernel that keeps no such statistics prints zeros.
    (stat.pcount > 0).then_some(stat.run_delay)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each thread is its number, its time on a core and its wait.
    fn advance(threads: &mut Threads, now: &[(i32, u64, u64)]) -> (Option<u64>, u64) {
        let waited = |id| Some(now.iter().find(|thread| thread.0 == id)?.2);
        let rise = threads.advance(now.iter().map(|&(id, ran, _)| (id, ran)), 2, waited);
        rise.map(|rise| (rise.wait, rise.longest_run)).unwrap()
    }

    #[test]
    fn threads_that_exit_or_hand_on_their_number_take_nothing_away() {
        let threads = &mut Threads::default();
        assert_eq!(
            advance(threads, &[(1, 10, 5), (2, 90, 700)]),
            (Some(705), 90)
        );
        assert_eq!(advance(threads, &[(1, 30, 8), (3, 50, 40)]), (Some(43), 50));
        assert_eq!(advance(threads, &[(1, 30, 8), (3, 4, 2)]), (Some(2), 4));
    }

    #[test]
    fn threads_past_the_limit_on_files_are_read_later_and_lose_nothing() {
        let (threads, now) = (
            &mut Threads::default(),
            [(1, 9, 1), (2, 3, 20), (3, 7, 300)],
        );
        assert_eq!(advance(threads, &now).0, Some(301));
        assert_eq!(advance(threads, &now).0, Some(20));
    }

    #[test]
    fn the_file_of_a_thread_that_slept_is_not_read() {
        let threads = &mut Threads::default();
        advance(threads, &[(1, 10, 5)]);
        let rise = threads.advance([(1, 10)].into_iter(), 2, |_| unreachable!());
        assert_eq!(rise.unwrap().wait, Some(0));
    }

    #[test]
    fn a_kernel_without_statistics_gives_no_wait() {
        let rise = Threads::default().advance([(1, 10)].into_iter(), 2, |_| None);
        assert_eq!(rise.unwrap().wait, None);
    }
}
