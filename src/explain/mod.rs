//! Why steps take longer than they did: compares two [`side::Side`]s.

pub(crate) mod side;
