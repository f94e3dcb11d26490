//! Users' text as a label value: bounded in length and cheap to clone.

use std::hash::Hasher;
use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

/// A label value chosen by a user, such as an op's name. It is never empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Name(Arc<str>);

impl Name {
    /// The longest name in bytes.
    pub const MAX_LEN: usize = 256;

    /// The text that stands for every name past a limit on series.
    pub const OVERFLOW: &str = "__overflow__";

    /// Keeps `text` as it is, unless it is too long. It is then cut, and ends in a hash of the
    /// whole, so that names with a long common start stay apart.
    pub fn new(text: &str) -> Self {
        match text.len() {
            // To Prometheus an empty value is a missing label.
            0 => Self("unnamed".into()),
            1..=Self::MAX_LEN => Self(text.into()),
            _ => Self(Self::shorten(text, Self::MAX_LEN).into()),
        }
    }

    pub(crate) fn shorten(text: &str, max_len: usize) -> String {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(text.as_bytes());
        let suffix = format!("~{:08x}", hasher.finish() as u32);
        let kept = text.floor_char_boundary(max_len - suffix.len());
        format!("{}{suffix}", &text[..kept])
    }

    /// [`Self::OVERFLOW`] as a name.
    pub fn overflow() -> Self {
        Self::new(Self::OVERFLOW)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self::new(&text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

/// `text` with everything that a terminal would act on, such as escape sequences, line breaks and
/// direction marks, spelled out.
pub fn printable(text: &str) -> String {
    let escaped = text.escape_debug().to_string();
    escaped.replace("\\\"", "\"").replace("\\'", "'")
}
