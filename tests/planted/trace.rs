//! A real recording as events that can be moved, stretched and repeated, and written out again.
//! It shares no code with the readers under test.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::{collections::HashMap, fs, fs::File, ops::Range, sync::Arc};

use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kernel,
    Copy,
    Memset,
    Step,
    Call,
    OtherHost,
}

#[derive(Clone)]
pub struct Event {
    pub name: Arc<str>,
    pub kind: Kind,
    /// Of device work.
    pub gpu: Option<u32>,
    /// Nanoseconds.
    pub time: Range<i64>,
    /// Whether a step launched it, or the recording has no steps.
    pub counts: bool,
    correlation: Option<i64>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    /// The JSON members that no fault changes, and then those of `args`.
    Kineto(Arc<(String, String)>),
    Nsight(&'static str, i64),
}

#[derive(Clone)]
pub struct Trace {
    pub path: PathBuf,
    pub events: Vec<Event>,
}

const TABLES: [(&str, Kind); 5] = [
    ("CUPTI_ACTIVITY_KIND_KERNEL", Kind::Kernel),
    ("CUPTI_ACTIVITY_KIND_MEMCPY", Kind::Copy),
    ("CUPTI_ACTIVITY_KIND_MEMSET", Kind::Memset),
    ("CUPTI_ACTIVITY_KIND_RUNTIME", Kind::Call),
    ("NVTX_EVENTS", Kind::OtherHost),
];

impl Event {
    pub fn nanos(&self) -> i64 {
        self.time.end - self.time.start
    }
}

impl Trace {
    pub fn read(path: PathBuf) -> Self {
        let is_nsight = path.extension().is_some_and(|end| end == "sqlite");
        let mut events = if is_nsight {
            nsight(&path)
        } else {
            kineto(&path)
        };
        events.sort_by_key(|event| event.time.start);

        let of_kind = |kind| events.iter().filter(move |event| event.kind == kind);
        let steps = Vec::from_iter(of_kind(Kind::Step).map(|step| step.time.clone()));
        let launches: HashMap<_, _> = of_kind(Kind::Call)
            .filter_map(|call| Some((call.correlation?, call.time.start)))
            .collect();
        for event in &mut events {
            let launch = event.correlation.and_then(|id| launches.get(&id));
            let in_step = launch.is_some_and(|at| steps.iter().any(|step| step.contains(at)));
            event.counts = event.gpu.is_some() && (in_step || steps.is_empty());
        }
        Self { path, events }
    }

    pub fn steps(&self) -> usize {
        let steps = self.events.iter().filter(|event| event.kind == Kind::Step);
        steps.count().max(1)
    }

    /// Writes it as `folder/stem`, in the format that it came in.
    pub fn write(&self, folder: &Path, stem: &str) -> PathBuf {
        let is_nsight = matches!(self.events[0].source, Source::Nsight(..));
        let path = folder.join(format!(
            "{stem}.{}",
            if is_nsight { "sqlite" } else { "json" }
        ));
        if is_nsight {
            self.write_nsight(&path);
        } else {
            self.write_kineto(&path);
        }
        path
    }

    fn write_kineto(&self, path: &Path) {
        let lines = self.events.iter().map(|event| {
            let Source::Kineto(source) = &event.source else {
                unreachable!("a trace has one format");
            };
            let (members, arguments) = &**source;
            let (start, length) = (event.time.start as f64 / 1e3, event.nanos() as f64 / 1e3);
            let device = event.gpu.map_or(String::new(), |gpu| format!(r#","device":{gpu}"#));
            let name = Value::from(&*event.name);
            format!(
                r#"{{{members},"name":{name},"ts":{start:.3},"dur":{length:.3},"args":{{{arguments}{device}}}}}"#
            )
        });
        let events = Vec::from_iter(lines).join(",\n");
        write!(
            File::create(path).unwrap(),
            r#"{{"traceEvents":[{events}]}}"#
        )
        .unwrap();
    }

    fn write_nsight(&self, path: &Path) {
        fs::write(path, fs::read(&self.path).unwrap()).unwrap();
        let mut database = Connection::open(path).unwrap();
        let change = database.transaction().unwrap();
        let mut written = std::collections::HashSet::new();
        for event in &self.events {
            let Source::Nsight(table, mut row) = event.source else {
                unreachable!("a trace has one format");
            };
            if !written.insert((table, row)) {
                let repeat = format!("INSERT INTO {table} SELECT * FROM {table} WHERE rowid = ?");
                change.execute(&repeat, [row]).unwrap();
                row = change.last_insert_rowid();
            }
            let update = format!("UPDATE {table} SET start = ?, end = ? WHERE rowid = ?");
            change
                .execute(&update, [event.time.start, event.time.end, row])
                .unwrap();
        }
        change.commit().unwrap();
    }
}

fn kineto(path: &Path) -> Vec<Event> {
    let mut json = fs::read(path).unwrap();
    if path.extension().is_some_and(|end| end == "gz") {
        let packed = std::mem::take(&mut json);
        flate2::read::GzDecoder::new(&*packed)
            .read_to_end(&mut json)
            .unwrap();
    }
    let mut file: Value = serde_json::from_slice(&json).unwrap();
    let events = file["traceEvents"].as_array_mut().unwrap();
    events.retain(|event| event["ph"] == "X" && event["cat"] != "python_function");
    let micros = |event: &Value, key| event[key].as_f64().unwrap();
    let origin = events
        .iter()
        .map(|event| micros(event, "ts"))
        .fold(f64::MAX, f64::min);

    let convert = |event: &mut Value| {
        let name: Arc<str> = event["name"].as_str().unwrap().into();
        let is_mark = name.starts_with("ProfilerStep#") || name.starts_with("execute_");
        let kind = match &*event["cat"].as_str().unwrap().to_lowercase() {
            "kernel" => Kind::Kernel,
            "gpu_memcpy" | "memcpy" => Kind::Copy,
            "gpu_memset" => Kind::Memset,
            "cuda_runtime" | "cuda_driver" | "runtime" => Kind::Call,
            "user_annotation" | "operator" if is_mark => Kind::Step,
            _ => Kind::OtherHost,
        };
        let start = ((micros(event, "ts") - origin) * 1e3).round() as i64;
        let time = start..start + (micros(event, "dur") * 1e3).round() as i64;
        let mut arguments = event["args"].as_object().cloned().unwrap_or_default();
        let gpu = arguments.remove("device").filter(|_| kind <= Kind::Memset);
        let correlation = arguments.get("correlation").and_then(Value::as_i64);
        // So that the members that follow always have one before them.
        arguments.insert("planted".into(), true.into());
        let members = event.as_object_mut().unwrap();
        members.retain(|key, _| !["name", "ts", "dur", "args"].contains(&&**key));
        let inside = |object: Value| {
            let text = object.to_string();
            text[1..text.len() - 1].to_owned()
        };
        Event {
            name,
            kind,
            gpu: gpu.map(|gpu| gpu.as_u64().unwrap() as u32),
            time,
            counts: false,
            correlation,
            source: Source::Kineto(Arc::new((inside(event.take()), inside(arguments.into())))),
        }
    };
    events.iter_mut().map(convert).collect()
}

fn nsight(path: &Path) -> Vec<Event> {
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let mut events = Vec::new();
    for (table, kind) in TABLES {
        let (name, gpu) = match kind {
            Kind::Kernel => (
                "(SELECT value FROM StringIds WHERE id = demangledName)",
                "deviceId",
            ),
            Kind::Copy => (
                "CASE copyKind WHEN 1 THEN 'Memcpy HtoD' WHEN 2 THEN 'Memcpy DtoH' \
                 ELSE 'Memcpy DtoD' END",
                "deviceId",
            ),
            Kind::Memset => ("'Memset'", "deviceId"),
            _ => ("''", "NULL"),
        };
        let query = format!("SELECT rowid, start, end, {name}, {gpu} FROM {table} WHERE end > 0");
        let mut query = database.prepare(&query).unwrap();
        let rows = query.query_map([], |row| {
            Ok(Event {
                name: row.get::<_, String>(3)?.into(),
                kind,
                gpu: row.get(4)?,
                time: row.get(1)?..row.get(2)?,
                counts: false,
                correlation: None,
                source: Source::Nsight(table, row.get(0)?),
            })
        });
        events.extend(rows.unwrap().map(Result::unwrap));
    }
    events
}
