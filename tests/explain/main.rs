//! `inferometer explain` on traces and reports that the tests write.

#[path = "../binary/mod.rs"]
mod binary;
mod causes;
mod command;
mod properties;
mod serving;
mod trace;
