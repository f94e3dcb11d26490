//! Tells trace files, saved reports and an exporter's address apart, and makes reports of each.

use std::{fmt, path::PathBuf};

use inferometer_model::{Totals, report::Report};

use super::{exporter, saved};
use crate::cli::connect::{ConnectFlags, Server, is_address};
use crate::cli::running::Failure;
use crate::client::Shown;
use crate::traces::{self, summary::Summary};

const EXPORTER_PORT: u16 = 9464;

pub(in crate::cli) enum Input<'a> {
    Traces(&'a [PathBuf]),
    Saved(&'a [PathBuf]),
    Exporter(Box<Server>),
}

impl<'a> Input<'a> {
    pub(in crate::cli) fn of(paths: &'a [PathBuf], flags: &ConnectFlags) -> Result<Self, Failure> {
        let address = |path: &'a PathBuf| {
            path.to_str()
                .filter(|text| is_address(text) && !path.exists())
        };
        match (paths.iter().find_map(address), paths) {
            (Some(address), [_]) => {
                Ok(Self::Exporter(flags.server(address, EXPORTER_PORT)?.into()))
            }
            (Some(_), _) => Err("give one URL, or only files".into()),
            (None, _) => match paths.iter().find(|path| saved::is_saved(path)) {
                None => Ok(Self::Traces(paths)),
                Some(_) if paths.iter().all(|path| saved::is_saved(path)) => Ok(Self::Saved(paths)),
                Some(first) => Err(format!(
                    "{}: a saved report cannot be added to traces; give one kind or the other",
                    first.display()
                )
                .into()),
            },
        }
    }

    pub(in crate::cli) fn reports(&self, max_series: usize) -> Result<Vec<Report>, Failure> {
        match self {
            Self::Traces(paths) => Ok(vec![summarise(paths, max_series)?.1]),
            Self::Saved(paths) => {
                let reports = paths.iter().map(|path| saved::read(path));
                Ok(reports.collect::<Result<Vec<_>, _>>()?.concat())
            }
            Self::Exporter(server) => exporter::reports(server),
        }
    }
}

/// The first file, or the address without its login.
impl fmt::Display for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Traces(paths) | Self::Saved(paths) => {
                paths.first().map_or(Ok(()), |path| path.display().fmt(f))
            }
            Self::Exporter(server) => Shown(&server.url).fmt(f),
        }
    }
}

pub(super) fn summarise(paths: &[PathBuf], max_series: usize) -> Result<(Totals, Report), Failure> {
    let mut summary = Summary::new(max_series);
    traces::read(paths, |timeline| summary.add(&timeline))?;
    Ok(summary.finish())
}
