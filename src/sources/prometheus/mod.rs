//! Fills both sides of a comparison from a server that speaks Prometheus's query API.

mod api;
mod build;
mod feeds;
mod level;
mod measure;
mod plan;
mod pods;
mod promql;
mod selector;
mod slices;
mod window;

pub(crate) use api::{Answer, Form};
pub(crate) use plan::Question;
pub(crate) use selector::Selector;
pub(crate) use window::{Moment, length};

use api::{Api, Post};
use inferometer_analysis::comparison::side::Side;
use measure::Measured;

/// The base and the current side, and the server's warnings whether or not it came to them.
pub(crate) fn sides(
    post: Post<'_>,
    question: &Question,
    now: i64,
) -> (Result<[Side; 2], String>, Vec<String>) {
    let mut api = Api::new(post);
    let sides = plan::plan(&mut api, question, now).and_then(|[base, current]| {
        let base = Measured::read(&mut api, base)?;
        build::sides([base, Measured::read(&mut api, current)?])
    });
    (sides, Vec::from_iter(api.warnings))
}
