//! Events and recordings for tests, on one thread and one GPU.

use inferometer_model::{EventType, Route};

use super::recording::{Host, Interval, Recording, Role, Work};

pub(super) fn host(name: &str, role: Role, start: i64, end: i64) -> Host<'_> {
    let time = Interval { start, end };
    Host {
        name,
        role,
        process: 1,
        thread: 1,
        time,
        correlation: None,
        failed: None,
    }
}

pub(super) fn launch(id: u64, at: i64) -> Host<'static> {
    Host {
        correlation: Some(id),
        ..host("launch", Role::Call(EventType::Api), at, at + 1)
    }
}

pub(super) fn kernel(name: &str, id: u64, start: i64, end: i64) -> Work<'_> {
    Work {
        name,
        event_type: EventType::Kernel,
        gpu: 0,
        process: None,
        time: Interval { start, end },
        correlation: Some(id),
        bytes: None,
        route: Route::default(),
        launch: None,
    }
}

pub(super) fn recording(host: &[Host], work: &[Work]) -> Recording {
    let mut recording = Recording::default();
    host.iter().for_each(|&event| recording.add_host(event));
    work.iter().for_each(|&event| recording.add_work(event));
    recording
}
