//! Settings that follow their files, so that a renewed secret needs no restart.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const FRESH_FOR: Duration = Duration::from_secs(1);

/// Reads the files. Its argument is the settings in use, if there are any yet.
type Load<T> = Box<dyn Fn(Option<&T>) -> Result<T, String> + Send>;

/// Read again when asked for, at most once a second. A bad file leaves the last good settings.
pub(super) struct Reloaded<T> {
    current: Mutex<Arc<T>>,
    reader: Arc<tokio::sync::Mutex<Reader<T>>>,
}

struct Reader<T> {
    load: Load<T>,
    read: Instant,
    problem: Option<String>,
}

impl<T: Send + Sync + 'static> Reloaded<T> {
    pub(super) fn new(
        load: impl Fn(Option<&T>) -> Result<T, String> + Send + 'static,
    ) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self {
            current: Mutex::new(Arc::new(load(None)?)),
            reader: Arc::new(tokio::sync::Mutex::new(Reader {
                load: Box::new(load),
                read: Instant::now(),
                problem: None,
            })),
        }))
    }

    pub(super) fn last(&self) -> Arc<T> {
        Arc::clone(&self.current.lock())
    }

    /// Only one caller waits for the disk, so a mount that hangs holds up one request.
    pub(super) async fn get(self: &Arc<Self>) -> Arc<T> {
        let reader = Arc::clone(&self.reader).try_lock_owned().ok();
        if let Some(mut reader) = reader.filter(|reader| reader.read.elapsed() >= FRESH_FOR) {
            reader.read = Instant::now();
            let this = Arc::clone(self);
            let reload = move || this.reload(&mut reader);
            tokio::task::spawn_blocking(reload).await.ok();
        }
        self.last()
    }

    fn reload(&self, reader: &mut Reader<T>) {
        match (reader.load)(Some(&self.last())) {
            Ok(settings) => {
                *self.current.lock() = Arc::new(settings);
                reader.problem = None;
            }
            Err(problem) if reader.problem.as_ref() == Some(&problem) => {}
            Err(problem) => {
                tracing::warn!("{problem}. The settings read before stay in use");
                reader.problem = Some(problem);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_shows_after_a_second_and_a_bad_one_never() {
        let file = Arc::new(Mutex::new(Ok(1)));
        let read = Arc::clone(&file);
        let settings = Reloaded::new(move |_| read.lock().clone()).unwrap();

        *file.lock() = Ok(2);
        assert_eq!(*settings.get().await, 1);
        for (written, expected) in [(Ok(2), 2), (Err("cut short".into()), 2), (Ok(3), 3)] {
            *file.lock() = written;
            advance(Duration::from_secs(1)).await;
            assert_eq!(*settings.get().await, expected);
        }
    }
}
