//! Handles for C of the things that are resolved once: ops, stages and kinds of request.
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
pub(crate) struct Handles<T>([OnceBox<T>; PLACES]);

impl<T: Copy + Eq + Hash> Handles<T> {
    pub(crate) const fn new() -> Self {
        Self([const { OnceBox::new() }; _])
    }

    /// The same value always has the same place, which fits in 15 bits.
    pub(crate) fn place(&self, value: T) -> Option<u16> {
        let first = FixedState::default().hash_one(value) as usize % PLACES;
        let mut places = (first..PLACES).chain(0..first);
        let place = places.find(|&place| *self.0[place].get_or_init(|| Box::new(value)) == value);
        place.map(|place| place as u16)
    }

    #[inline]
    pub(crate) fn at(&self, place: usize) -> Option<T> {
        self.0.get(place)?.get().copied()
    }

    pub(crate) fn handle(&self, value: T) -> u64 {
        self.place(value)
            .map_or(0, |place| FIRST_HANDLE + u64::from(place))
    }

    #[inline]
    pub(crate) fn get(&self, handle: u64) -> Option<T> {
        self.at(handle.wrapping_sub(FIRST_HANDLE) as usize)
    }
}
