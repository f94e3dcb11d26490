//! `inferometer explain` on traces and reports that the tests write.

mod causes;
mod command;
mod engine;
mod equal_load;
mod known_costs;
mod properties;
mod serving;
mod trace;
mod workers;
