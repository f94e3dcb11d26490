//! Tests of the `inferometer` command, in one binary because each binary links the whole exporter.
//!
//! A process has one recorder, and here only `report` may record in the test's own process. Any
//! other test that does so needs a binary of its own, beside this folder.

#[path = "../binary/mod.rs"]
mod binary;
mod completions;
mod devices;
mod explain;
mod explain_prometheus;
mod first_run;
mod glibc;
mod host_cpu;
mod incidents;
mod ingest;
mod profilers;
mod proxy;
mod recorders;
mod replay;
mod report;
mod run;
#[path = "../scraper/mod.rs"]
mod scraper;
mod security;
mod serve;
mod traces_files;
