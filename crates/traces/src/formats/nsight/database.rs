//! Opens a SQLite file without writing in or beside it, and reads whichever columns it has.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;

use crate::{error::Cause, input::Input, progress::Progress};

pub(super) struct Database {
    connection: Connection,
    /// The columns of each table, all in lower case.
    tables: HashMap<String, Vec<String>>,
    /// The table `StringIds`, to which the others refer for their names.
    strings: HashMap<i64, Box<str>>,
    progress: Progress,
    bytes_per_row: u64,
    _copy: Option<TempDir>,
}

/// One value of a row. A column that the table lacks reads as NULL.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    value: ValueRef<'a>,
    strings: &'a HashMap<i64, Box<str>>,
}

impl<'a> Cell<'a> {
    pub(super) fn number<T: TryFrom<i64>>(self) -> Option<T> {
        match self.value {
            ValueRef::Integer(number) => number.try_into().ok(),
            // pandas writes an integer column that has a NULL as floats.
            ValueRef::Real(number) if number.fract() == 0.0 => (number as i64).try_into().ok(),
            _ => None,
        }
    }

    pub(super) fn float(self) -> Option<f64> {
        let whole = || Some(self.number::<i64>()? as f64);
        self.value.as_f64().ok().or_else(whole)
    }

    /// The text in the cell, or the entry of `StringIds` that the cell refers to.
    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        match self.value {
            ValueRef::Text(text) => Some(String::from_utf8_lossy(text)),
            _ => Some((**self.strings.get(&self.number()?)?).into()),
        }
    }
}

impl Database {
    pub(super) fn open(input: Input) -> Result<Self, Cause> {
        let (path, progress) = (&input.path.clone(), input.progress.clone());
        let log = with_suffix(&path.canonicalize().unwrap_or_else(|_| path.into()), "-wal");
        let log = fs::metadata(&log)
            .is_ok_and(|log| log.len() > 0)
            .then_some(log);
        let (connection, copy, bytes) = if input.is_gzipped || log.is_some() || !path.is_file() {
            let (folder, copy) = copy(input, log)?;
            (Connection::open(&copy)?, Some((folder, copy)), 0)
        } else {
            (open_in_place(path)?, None, fs::metadata(path)?.len())
        };
        check_length(&connection, copy.as_ref().map_or(path, |(_, copy)| copy))?;
        let mut database = Self {
            tables: tables(&connection)?,
            connection,
            strings: HashMap::new(),
            progress,
            bytes_per_row: 0,
            _copy: copy.map(|(folder, _)| folder),
        };
        database.bytes_per_row = bytes / database.count_rows().max(1);

        let mut strings = HashMap::new();
        database.scan("StringIds", ["id", "value"], |[id, value]| {
            strings.extend(id.number::<i64>().zip(value.text().map(Box::from)));
        })?;
        Ok(Self {
            strings,
            ..database
        })
    }

    /// The names are in lower case.
    pub(super) fn table_names(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str)
    }

    /// Visits each row of `table`, if there is such a table, and says how many there were.
    /// A column is given by its names in different releases, as in `new|old`.
    pub(super) fn scan<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        mut visit: impl FnMut([Cell<'_>; N]),
    ) -> Result<u64, Cause> {
        let Some(present) = self.tables.get(&table.to_ascii_lowercase()) else {
            return Ok(0);
        };
        let selected = columns.map(|names| {
            let is_present = |name: &&str| present.contains(&name.to_ascii_lowercase());
            names
                .split('|')
                .find(is_present)
                .map_or("NULL".into(), |name| format!("\"{name}\""))
        });
        let mut query = self
            .connection
            .prepare(&format!("SELECT {} FROM {table}", selected.join(", ")))?;
        let (mut rows, mut count) = (query.query([])?, 0);
        while let Some(row) = rows.next()? {
            let strings = &self.strings;
            visit(std::array::from_fn(|index| Cell {
                value: row.get_ref_unwrap(index),
                strings,
            }));
            count += 1;
            if count % 1024 == 0 {
                self.progress.advance(1024 * self.bytes_per_row);
            }
        }
        Ok(count)
    }

    /// Estimates the number of rows without a scan, which is enough to report progress.
    fn count_rows(&self) -> u64 {
        let last_row = |table: &str| {
            let query = format!("SELECT max(rowid) FROM \"{}\"", table.replace('"', "\"\""));
            self.connection
                .query_row(&query, [], |row| row.get::<_, u32>(0))
                .ok()
        };
        self.table_names().filter_map(last_row).map(u64::from).sum()
    }
}

/// A database that is merely read-only still gets `-shm` and `-wal` files if it is in WAL mode.
fn open_in_place(path: &Path) -> Result<Connection, Cause> {
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(
        format!("file:{path}?immutable=1"),
        flags,
    )?)
}

/// SQLite needs a plain file, and one that it may write beside to apply a write-ahead log.
fn copy(mut input: Input, log: Option<PathBuf>) -> Result<(TempDir, PathBuf), Cause> {
    let copy = || -> io::Result<_> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("trace.sqlite");
        io::copy(&mut input, &mut File::create(&path)?)?;
        if let Some(log) = log {
            io::copy(
                &mut File::open(log)?,
                &mut File::create(with_suffix(&path, "-wal"))?,
            )?;
        }
        Ok((folder, path))
    };
    copy().map_err(|error| match error.into() {
        Cause::Io(error) => Cause::Invalid(format!(
            "a temporary copy of the database cannot be made: {error}; set TMPDIR to a folder with room for it"
        )),
        cause => cause,
    })
}

/// SQLite notices missing pages, but fills a page that is cut short with zeros.
fn check_length(connection: &Connection, path: &Path) -> Result<(), Cause> {
    let page: u32 = connection.query_row("PRAGMA page_size", [], |row| row.get(0))?;
    match fs::metadata(path)?.len().is_multiple_of(page.into()) {
        true => Ok(()),
        false => Err(damaged("it ends within a page")),
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Views and virtual tables are left out: they would run the file's own SQL.
fn tables(connection: &Connection) -> rusqlite::Result<HashMap<String, Vec<String>>> {
    let mut query = connection.prepare(
        "SELECT lower(t.name), lower(c.name) FROM sqlite_master t, pragma_table_info(t.name) c
         WHERE t.type = 'table' AND t.rootpage > 0",
    )?;
    let mut tables = HashMap::<_, Vec<_>>::new();
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        tables.entry(row.get(0)?).or_default().push(row.get(1)?);
    }
    Ok(tables)
}

fn damaged(sign: impl Display) -> Cause {
    Cause::Invalid(format!(
        "the database is damaged or cut short ({sign}); copy it again, or run `nsys export --type sqlite` again"
    ))
}

impl From<rusqlite::Error> for Cause {
    fn from(error: rusqlite::Error) -> Self {
        damaged(error)
    }
}
