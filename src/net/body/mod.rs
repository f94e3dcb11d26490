//! Reads and inflates a request's body within limits on size, time and memory.

mod budget;

use std::{io::Write, mem, ops::Deref, sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::refusal::{Reason, Refusal};
pub(crate) use budget::Budget;
use budget::Lease;

/// The limit on a body, both as sent and once inflated. The OTLP specification suggests it.
pub(crate) const MAX_BYTES: usize = 64 << 20;
/// From the end of the headers to the end of the body.
const MAX_TIME: Duration = Duration::from_secs(30);

/// When memory is short, a sender keeps its share only if it is within `GRACE` of this pace.
const BYTES_PER_SECOND: f64 = (16 << 20) as f64;
const GRACE: Duration = Duration::from_secs(1);

/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

/// A gzip decoder's window, tables and buffers.
const INFLATER_BYTES: usize = 192 << 10;
/// The most input that is inflated between two turns of the other tasks.
const INFLATE_STEP: usize = 16 << 10;

/// Bytes whose memory counts against the budget.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    lease: Lease,
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Buffer {
    fn new(budget: &Arc<Budget>) -> Self {
        Self {
            bytes: Vec::new(),
            lease: budget.lease(),
        }
    }

    /// An empty buffer with room for as many bytes as this one holds.
    pub(crate) async fn second_buffer(&self) -> Result<Self, Refusal> {
        let mut second_buffer = Self::new(self.lease.budget());
        second_buffer.reserve(self.len()).await?;
        Ok(second_buffer)
    }

    /// The caller must not grow it beyond its capacity, which is all that the budget has granted.
    pub(crate) fn as_mut_vec(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    async fn reserve(&mut self, capacity: usize) -> Result<(), Refusal> {
        self.lease.grow_to(capacity).await?;
        self.bytes.reserve_exact(capacity - self.len());
        Ok(())
    }

    /// The buffer grows as data arrives, so that a sender cannot reserve memory by declaring a
    /// length.
    async fn append(&mut self, more: &[u8], at_most: usize) -> Result<(), Refusal> {
        let needed = self.len() + more.len();
        if needed > self.bytes.capacity() {
            self.reserve((2 * needed).min(at_most).max(needed)).await?;
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    pub(crate) async fn inflate(self) -> Result<Self, Refusal> {
        let corrupt = |error| {
            Reason::Malformed.because(format!("the body is marked as gzip but is not: {error}"))
        };
        let mut inflater = self.lease.budget().lease();
        inflater.grow_to(INFLATER_BYTES).await?;
        let mut decoder = MultiGzDecoder::new(Vec::new());
        let mut inflated = Self::new(self.lease.budget());
        let mut rest = &*self;
        loop {
            let step = &rest[..rest.len().min(INFLATE_STEP)];
            match step {
                [] => decoder.try_finish().map_err(corrupt)?,
                _ => rest = &rest[decoder.write(step).map_err(corrupt)?..],
            }
            let output = decoder.get_mut();
            if inflated.len() + output.len() > MAX_BYTES {
                return Err(too_large("the body, once inflated,"));
            }
            inflated.append(output, MAX_BYTES).await?;
            output.clear();
            if step.is_empty() {
                return Ok(inflated);
            }
            tokio::task::yield_now().await;
        }
    }
}

fn too_large(what: &str) -> Refusal {
    Reason::TooLarge.because(format!(
        "{what} is larger than the limit of {} MiB; send smaller batches",
        MAX_BYTES >> 20
    ))
}

/// A body that is still to arrive.
pub(crate) struct Incoming {
    body: Body,
    /// What has arrived and has not been asked for yet.
    unread: bytes::Bytes,
    ended: bool,
    begun: Instant,
    buffer: Buffer,
}

impl Incoming {
    pub(crate) fn new(body: Body, budget: &Arc<Budget>) -> Self {
        Self {
            ended: body.is_end_stream(),
            body,
            unread: bytes::Bytes::new(),
            begun: Instant::now(),
            buffer: Buffer::new(budget),
        }
    }

    /// The whole body.
    pub(crate) async fn read(self) -> Result<Buffer, Refusal> {
        let declared = self.body.size_hint().exact();
        self.read_rest(declared).await
    }

    /// The first `N` bytes, if the body has as many.
    pub(crate) async fn read_prefix<const N: usize>(&mut self) -> Result<Option<[u8; N]>, Refusal> {
        let mut prefix = [0; N];
        for byte in &mut prefix {
            if !self.fill().await? {
                return Ok(None);
            }
            *byte = self.unread.split_to(1)[0];
        }
        Ok(Some(prefix))
    }

    /// The rest of the body, which must be as long as was `declared`.
    pub(crate) async fn read_rest(mut self, declared: Option<u64>) -> Result<Buffer, Refusal> {
        let declared = declared.map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let at_most = declared.unwrap_or(MAX_BYTES);
        if at_most > MAX_BYTES {
            return Err(too_large("the body"));
        }
        let mismatch =
            || Reason::Malformed.because("the body is not of the length that it declares");
        while self.fill().await? {
            let more = mem::take(&mut self.unread);
            if self.buffer.len() + more.len() > at_most {
                return Err(declared.map_or_else(|| too_large("the body"), |_| mismatch()));
            }
            self.buffer.append(&more, at_most).await?;
        }
        if declared.is_some_and(|length| length != self.buffer.len()) {
            return Err(mismatch());
        }
        let empty = Buffer::new(self.buffer.lease.budget());
        Ok(mem::replace(&mut self.buffer, empty))
    }

    /// Waits until there are unread bytes, or says that the body has ended.
    async fn fill(&mut self) -> Result<bool, Refusal> {
        while self.unread.is_empty() && !self.ended {
            let earned = Duration::from_secs_f64(self.buffer.len() as f64 / BYTES_PER_SECOND);
            let (behind, lease) = (self.begun + GRACE + earned, &self.buffer.lease);
            let crowded_out = async {
                sleep_until(behind).await;
                lease.wanted().await;
            };
            let frame = tokio::select! {
                biased;
                frame = self.body.frame() => frame,
                () = crowded_out => return Err(Reason::Busy.because(
                    "the body arrived slowly while other requests needed its memory; send it again",
                )),
                () = sleep_until(self.begun + MAX_TIME) => return Err(Reason::Timeout.because(
                    format!("the body did not arrive within {} s", MAX_TIME.as_secs()),
                )),
            };
            match frame {
                Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => {
                    return Err(Reason::Malformed.because(format!("the body broke off: {error}")));
                }
                None => self.ended = true,
            }
        }
        Ok(!self.unread.is_empty())
    }
}

/// Most HTTP/1 clients write their whole request before they read. If the connection were closed on
/// them, they would see a reset instead of the refusal, and retry.
impl Drop for Incoming {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.ended, tokio::runtime::Handle::try_current()) {
            let mut body = mem::take(&mut self.body);
            runtime.spawn(timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::JoinHandle;
    use tokio_stream::StreamExt;

    use super::*;

    /// Sends `first`, and then a byte every `gap` for good.
    fn trickle(budget: &Arc<Budget>, first: usize, gap: Duration) -> JoinHandle<Reason> {
        let rest = tokio_stream::iter(0..).then(move |_: u64| async move {
            tokio::time::sleep(gap).await;
            vec![0]
        });
        let frames = tokio_stream::once(vec![0; first]).chain(rest);
        let body = Incoming::new(Body::from_stream(frames.map(Ok::<_, axum::Error>)), budget);
        tokio::spawn(async { body.read().await.err().unwrap().reason })
    }

    async fn send(budget: &Arc<Budget>, length: usize) -> Result<Buffer, Reason> {
        let body = Incoming::new(vec![0; length].into(), budget);
        body.read().await.map_err(|refusal| refusal.reason)
    }

    #[tokio::test(start_paused = true)]
    async fn a_sender_that_stalls_or_trickles_has_30_seconds() {
        for gap in [Duration::from_secs(3600), Duration::from_millis(700)] {
            let begun = Instant::now();
            let refused = trickle(&Arc::default(), 100, gap).await.unwrap();
            assert_eq!((refused, begun.elapsed().as_secs()), (Reason::Timeout, 30));
        }
        // OTLP lets a sender retry this status, and not 408.
        assert_eq!(Reason::Timeout.codes().0, 503);
    }

    #[tokio::test(start_paused = true)]
    async fn slow_senders_that_hold_all_the_memory_make_way_for_a_quick_one() {
        let budget = Arc::default();
        // Each holds twice what it has sent, so 160 MiB in all.
        let slow = [(); 40].map(|()| trickle(&budget, 2 << 20, Duration::from_millis(300)));
        tokio::time::sleep(Duration::from_millis(1)).await;

        let begun = Instant::now();
        assert_eq!(send(&budget, 1000).await.unwrap().len(), 1000);
        assert_eq!(begun.elapsed().as_secs(), 1);
        for sender in slow {
            assert_eq!(sender.await.unwrap(), Reason::Busy);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn large_bodies_leave_room_for_small_ones_and_give_their_own_back() {
        let budget = Arc::default();
        let first = send(&budget, MAX_BYTES).await.unwrap();
        let second = first.second_buffer().await.unwrap();
        assert_eq!(send(&budget, 5 << 20).await.err(), Some(Reason::Busy));
        assert!(send(&budget, 4 << 20).await.is_ok());
        drop(second);
        assert!(send(&budget, 5 << 20).await.is_ok());
    }
}
