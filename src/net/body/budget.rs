//! The memory that the bodies of all requests under way may take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::net::refusal::{Reason, Refusal};

/// Room for the largest body twice, as it came and as it is inflated or converted, and a decoder.
const SHARED: usize = 129 << 20;
/// Further room that only small bodies get, so that large ones cannot shut them out.
const RESERVED: usize = 31 << 20;
const SMALL: usize = 4 << 20;

/// How long a small body waits for memory. Stalled senders are refused within this time.
const SMALL_WAIT: Duration = Duration::from_secs(2);
/// Large bodies give up early, since those that wait for each other's memory would deadlock.
const LARGE_WAIT: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Budget {
    taken: AtomicUsize,
    crowded: Notify,
}

/// Part of the budget, which is given back on drop.
pub(crate) struct Lease {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub(crate) fn lease(self: &Arc<Self>) -> Lease {
        Lease {
            budget: Arc::clone(self),
            bytes: 0,
        }
    }
}

impl Lease {
    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// If memory is short, it makes slow senders give theirs up and waits briefly for it.
    pub(crate) async fn grow_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        let (ceiling, max_wait) = match bytes {
            ..=SMALL => (SHARED + RESERVED, SMALL_WAIT),
            _ => (SHARED, LARGE_WAIT),
        };
        let more = bytes.saturating_sub(self.bytes);
        let take = |taken| Some(taken + more).filter(|&sum| sum <= ceiling);
        let deadline = Instant::now() + max_wait;
        while (self.budget.taken.try_update(Relaxed, Relaxed, take)).is_err() {
            if Instant::now() >= deadline {
                return Err(Reason::Busy.because(
                    "the memory for request bodies is taken by other requests; send this one again",
                ));
            }
            self.budget.crowded.notify_waiters();
            sleep(RETRY).await;
        }
        self.bytes += more;
        Ok(())
    }

    /// Completes when another request is short of memory, unless this lease holds none.
    pub(crate) async fn wanted(&self) {
        if self.bytes == 0 {
            std::future::pending::<()>().await;
        }
        self.budget.crowded.notified().await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.taken.fetch_sub(self.bytes, Relaxed);
    }
}
