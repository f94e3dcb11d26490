//! Each output reads snapshots, and knows no source.

pub(crate) mod page;
pub(crate) mod push;
pub(crate) mod scrape;
