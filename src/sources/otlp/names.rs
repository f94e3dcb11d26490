//! A cache of recent span names and labels, since senders repeat a few of them many times.

use foldhash::{HashMap, HashSet};
use inferometer_model::{Name, fold};

use crate::store::rules::Rules;

/// The capacity of a hash table with 1,024 buckets. A cache that reaches it is cleared.
const MAX_REMEMBERED: usize = 896;

#[derive(Default)]
pub(crate) struct Names {
    ops: HashMap<Name, Option<Name>>,
    labels: HashSet<Name>,
}

impl Names {
    /// As [`Rules::span_op`]. The rules must be the same in every call.
    #[inline]
    pub(crate) fn op(&mut self, span_name: &str, rules: &Rules) -> Option<Name> {
        (self.ops.get(span_name).cloned()).unwrap_or_else(|| self.new_op(span_name, rules))
    }

    fn new_op(&mut self, span_name: &str, rules: &Rules) -> Option<Name> {
        let folded = fold(span_name);
        // One copy of each text, so that comparing two names reads the same memory.
        let op = (rules.span_op(span_name, &folded)).map(|op| self.label(&op));
        // A name with an id in it never recurs. `Name` would alter an empty or overlong key.
        if folded == span_name.trim() && (1..=Name::MAX_LEN).contains(&span_name.len()) {
            if self.ops.len() == MAX_REMEMBERED {
                self.ops.clear();
            }
            let known = self.label(span_name);
            self.ops.insert(known, op.clone());
        }
        op
    }

    /// As [`Name::new`].
    pub(crate) fn label(&mut self, text: &str) -> Name {
        self.labels.get(text).cloned().unwrap_or_else(|| {
            let label = Name::new(text);
            if self.labels.len() == MAX_REMEMBERED {
                self.labels.clear();
            }
            self.labels.insert(label.clone());
            label
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_never_come_back_take_bounded_memory_and_change_no_answer() {
        let (mut names, rules) = (Names::default(), Rules::default());
        for id in 0..5000 {
            let unique = format!("aten::mm, op_id = {id}");
            assert_eq!(names.op(&unique, &rules).as_deref(), Some("aten::mm"));
            assert_eq!(names.op("sample", &rules).as_deref(), Some("sample"));
            let plain = format!("conv{id}d");
            assert_eq!(names.op(&plain, &rules).as_deref(), Some(&*plain));
        }
        assert!(names.ops.len().max(names.labels.len()) <= MAX_REMEMBERED);
    }
}
