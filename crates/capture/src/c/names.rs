//! Handles of what is named once and kept: ops, stages and kinds of request.
//!
//! A handle is a place in a table, so a made-up one finds nothing or a valid value.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;
use once_cell::race::OnceBox;

/// Twice the series that the recorder has room for.
const PLACES: usize = 1 << 15;

/// Keeps zero and other small numbers from being handles.
const FIRST_HANDLE: u64 = 0x1f3a_0000_0000;

/// A set that only grows. It has no lock that a fork could leave held.
pub(super) struct Names<T>([OnceBox<T>; PLACES]);

impl<T: Copy + Eq + Hash> Names<T> {
    pub(super) const fn new() -> Self {
        Self([const { OnceBox::new() }; _])
    }

    /// The same value always has the same handle.
    pub(super) fn handle(&self, value: T) -> u64 {
        let first = FixedState::default().hash_one(value) as usize % PLACES;
        ((first..PLACES).chain(0..first))
            .find(|&place| *self.0[place].get_or_init(|| Box::new(value)) == value)
            .map_or(0, |place| FIRST_HANDLE + place as u64)
    }

    #[inline]
    pub(super) fn get(&self, handle: u64) -> Option<T> {
        let place = handle.wrapping_sub(FIRST_HANDLE) as usize;
        self.0.get(place)?.get().copied()
    }
}
