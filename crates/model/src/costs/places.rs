//! Finds a class's place in a sorted table without a search.

use super::LoadClass;

const WORDS: usize = LoadClass::KEYS / u64::BITS as usize;

/// The classes of a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Places {
    /// One bit for each class, in their order.
    words: [u64; WORDS],
    /// The number of bits that are set before each word.
    before: [u16; WORDS],
}

impl Places {
    /// The place of `class`, or else the place at which it is to be inserted.
    #[inline]
    pub(super) fn find(&self, class: LoadClass) -> Result<usize, usize> {
        let (word, bit) = word_and_bit(class);
        let in_word = (self.words[word] & (bit - 1)).count_ones();
        let at = usize::from(self.before[word]) + in_word as usize;
        if self.words[word] & bit == 0 {
            return Err(at);
        }
        Ok(at)
    }

    /// Adds a class that it lacks.
    #[inline]
    pub(super) fn insert(&mut self, class: LoadClass) {
        let (word, bit) = word_and_bit(class);
        self.words[word] |= bit;
        for (at, before) in self.before.iter_mut().enumerate() {
            *before += u16::from(at > word);
        }
    }
}

#[inline]
fn word_and_bit(class: LoadClass) -> (usize, u64) {
    let key = u32::from(class.key());
    ((key / u64::BITS) as usize, 1 << (key % u64::BITS))
}
