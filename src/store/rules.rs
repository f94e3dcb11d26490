//! The config file's rules, which rename or drop ops and choose the identity labels.

use std::borrow::Cow;

use inferometer_model::{Identity, Name};
use regex::Regex;

/// What to do with the op names that `pattern` matches.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    /// Anchored at both ends.
    pub(crate) pattern: Regex,
    pub(crate) action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// To this name, in which `${1}` stands for a group of the pattern.
    Rename(String),
    Drop,
    /// Keeps the spelling that matched, which exempts a name from folding and from later rules.
    Keep,
}

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub(crate) ops: Vec<Rule>,
    pub(crate) identity_labels: Vec<String>,
}

impl Rules {
    /// The op name for a span, or `None` to drop it. `folded` is `name` without the ids in it.
    ///
    /// A rule may match either spelling, since an operator may have copied it from a trace or a
    /// scrape.
    pub(crate) fn span_op(&self, name: &str, folded: &str) -> Option<Name> {
        let sent = name.trim();
        for rule in &self.ops {
            // A rename tries the folded name first, so that its `.*` does not capture ids.
            let spellings = match rule.action {
                Action::Keep => [sent, folded],
                _ => [folded, sent],
            };
            let distinct = &spellings[..if sent == folded { 1 } else { 2 }];
            if let Some(name) = distinct.iter().find(|name| rule.pattern.is_match(name)) {
                return rule.apply(name);
            }
        }
        Some(Name::new(folded))
    }

    /// The same for a recorder's op, whose name its author chose and which is not folded.
    pub(crate) fn recorded_op(&self, name: &Name) -> Option<Name> {
        match self.ops.iter().find(|rule| rule.pattern.is_match(name)) {
            Some(rule) => rule.apply(name),
            None => Some(name.clone()),
        }
    }

    /// Whether the resource attribute `key` becomes a label.
    pub(crate) fn is_identity(&self, key: &str) -> bool {
        Identity::STANDARD.contains(&key) || self.identity_labels.iter().any(|label| label == key)
    }
}

impl Rule {
    fn apply(&self, matched: &str) -> Option<Name> {
        let name = match &self.action {
            Action::Rename(to) => self.pattern.replace(matched, to.as_str()),
            Action::Drop => return None,
            Action::Keep => Cow::Borrowed(matched),
        };
        Some(Name::new(&name))
    }
}
