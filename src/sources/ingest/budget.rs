//! The memory that the bodies of all requests under way may take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::refusal::{Reason, Refusal};

/// Room for the largest body twice, as it came and as it is inflated or converted, and a decoder.
const SHARED: usize = 129 << 20;
/// Further room that only small bodies get, so that large ones cannot shut them out.
const RESERVED: usize = 31 << 20;
const SMALL: usize = 4 << 20;

/// Long enough for stalled senders of small bodies to be turned out.
const SMALL_PATIENCE: Duration = Duration::from_secs(2);
/// Large bodies that wait for each other's room finish only when some of them give up.
const LARGE_PATIENCE: Duration = Duration::from_millis(100);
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

    /// Waits briefly if there is no room, while slow senders are told to make some.
    pub(crate) async fn grow_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        let (ceiling, patience) = match bytes {
            ..=SMALL => (SHARED + RESERVED, SMALL_PATIENCE),
            _ => (SHARED, LARGE_PATIENCE),
        };
        let more = bytes.saturating_sub(self.bytes);
        let take = |taken| Some(taken + more).filter(|&sum| sum <= ceiling);
        let deadline = Instant::now() + patience;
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

    /// Ends when another request lacks room, if giving this lease up would make any.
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
