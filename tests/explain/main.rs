//! `inferometer explain` on traces and reports that the tests write.

#[path = "../binary/mod.rs"]
mod binary;
mod causes;
mod command;
mod engine;
mod properties;
#[allow(dead_code, reason = "the tests of scrapes use the rest")]
#[path = "../scraper/mod.rs"]
mod scraper;
mod serving;
mod trace;
mod workers;
