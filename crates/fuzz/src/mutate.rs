//! Changes to a file that mostly leave its syntax whole, and so reach the code behind the parsers.

use std::{io::Write, ops::Range, sync::LazyLock};

use fastrand::Rng;
use flate2::{Compression, write::GzEncoder};
use regex::bytes::{Captures, Match, Regex};

use super::{NEXT_SIDE, exercise};

/// The limits of the integer types, those limits as microseconds, and the limits of floats.
const NUMBERS: &str = "0 1 -1 0.5 1e-9 1e-320 1e308 -1e308 1e999 65536 2147483648 4294967295 \
    4294967296 9007199254740993 1048576000000000 4611686018427387 9223372036854775 \
    -9223372036854775 9223372036854775807 -9223372036854775808 18446744073709551615 null";

const TEXTS: &[&str] = &[
    "", " ", "é", "漢字", "\u{202e}", "<", "(", "::", "_Z", "#", "~",
];

static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\b\d+(\.\d+)?(e-?\d+)?\b"));
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)[A-Za-z]\w*"));
static LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u).*\n"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Changes `file` a little, or now and then into another kind of input.
pub(super) fn mutate(file: &mut Vec<u8>, random: &mut Rng) {
    match random.u8(..100) {
        0 => *file = gzipped(file),
        1 => file.truncate(random.usize(..=file.len())),
        2..5 => *file = exercise(file).map_or_else(|_| file.clone(), String::into_bytes),
        5..10 => *file = [file, NEXT_SIDE, file].concat(),
        10..30 => *file = with_edges(file, random).unwrap_or_else(|| file.clone()),
        _ => {
            if let Some((place, new)) = edit(file, random) {
                file.splice(place, new);
            }
        }
    }
}

/// Sums and ratios go wrong only when several numbers are extreme at once, so this replaces all
/// numbers under one key, or all numbers with a fraction.
fn with_edges(file: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let key = |number: Match| &file[number.start().saturating_sub(8)..number.start()];
    let chosen = random.choice(Vec::from_iter(NUMBER.find_iter(file)))?;
    let (edge, by_key) = (edge(random)?, random.bool());
    let replace = |found: &Captures| {
        let number = found.get_match();
        let is_chosen = match by_key {
            true => key(number) == key(chosen),
            false => number.as_bytes().contains(&b'.'),
        };
        if is_chosen {
            edge.clone()
        } else {
            number.as_bytes().into()
        }
    };
    Some(NUMBER.replace_all(file, replace).into())
}

fn edge(random: &mut Rng) -> Option<Vec<u8>> {
    random
        .choice(Vec::from_iter(NUMBERS.split(' ')))
        .map(Vec::from)
}

fn edit(file: &[u8], random: &mut Rng) -> Option<(Range<usize>, Vec<u8>)> {
    let mut chance = random.fork();
    let mut any = |pattern: &Regex| chance.choice(Vec::from_iter(pattern.find_iter(file)));
    let (found, new) = match random.u8(..20) {
        0..9 => (any(&NUMBER)?, edge(random)?),
        9..11 => (any(&NUMBER)?, any(&NUMBER)?.as_bytes().into()),
        11..13 => (any(&WORD)?, any(&WORD)?.as_bytes().into()),
        13 => {
            let times = random.choice([1, 300])?;
            (any(&WORD)?, random.choice(TEXTS)?.repeat(times).into())
        }
        14..18 => {
            let line = any(&LINE)?;
            (line, line.as_bytes().repeat(random.usize(..4)))
        }
        _ => {
            let at = random.choice(0..file.len())?;
            return Some((at..at + 1, vec![random.u8(..)]));
        }
    };
    Some((found.range(), new))
}

fn gzipped(file: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let written = encoder.write_all(file).and_then(|()| encoder.finish());
    written.expect("memory takes any bytes")
}
