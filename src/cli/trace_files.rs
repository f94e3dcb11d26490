//! Reads trace files for a command, with a progress bar and notes on stderr.

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use inferometer_traces::{Status, Timeline, TraceError};

use super::output;

/// The bar is drawn only when stderr is a terminal.
pub(super) fn read(paths: &[PathBuf], visit: impl FnMut(Timeline)) -> Result<(), TraceError> {
    let style =
        ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::new(0)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    let show = move |status: Status<'_>| match status {
        Status::Progress { done, total } => {
            if bar.length() != Some(total) {
                bar.set_length(total);
            }
            bar.set_position(done);
        }
        Status::Skipped(note) => bar.suspend(|| output::remark("note", note)),
    };
    inferometer_traces::read(paths, show, visit)
}
