//! A new version of a library often runs the same kernel under another name.

use std::collections::BTreeMap;

use super::part::{How, Judged, Kind, Part};
use crate::report::table::counted;

/// The greatest ratio between the times of two ops that are one.
const ALIKE: f64 = 1.1;

/// Clears each new op that took the place of a vanished one, with as many calls and as much time,
/// and the vanished one too. `parts` are of one GPU. Returns the old and the new names.
pub(super) fn clear(parts: &mut [Part]) -> Vec<[String; 2]> {
    let mut groups = BTreeMap::<_, [Vec<&mut Part>; 2]>::new();
    for part in parts.iter_mut().filter(|part| part.is_significant()) {
        let (Kind::Op(event_type, _), Some(calls)) = (part.kind, part.calls) else {
            continue;
        };
        if matches!(calls.how, How::Vanished | How::New) {
            let key = (event_type, (calls.before + calls.after).round() as u64);
            groups.entry(key).or_default()[usize::from(calls.how == How::New)].push(part);
        }
    }
    let mut names = Vec::new();
    for mut sides in groups.into_values() {
        for side in &mut sides {
            side.sort_by(|a, b| a.change.abs().total_cmp(&b.change.abs()));
        }
        let [mut vanished, mut new] = sides;
        while let (Some(before), Some(after)) = (vanished.last_mut(), new.last_mut()) {
            if before.before > ALIKE * after.after {
                vanished.pop();
            } else if after.after > ALIKE * before.before {
                new.pop();
            } else {
                (before.judged, after.judged) = (Judged::Noise, Judged::Noise);
                names.push([before.op.clone(), after.op.clone()]);
                vanished.pop();
                new.pop();
            }
        }
    }
    names
}

/// Names the first of `names`, as [`clear`] returns them, and counts the others.
pub(super) fn note(names: &[[String; 2]]) -> Option<String> {
    let ([old, new], others) = names.split_first()?;
    let others = match others.len() {
        0 => String::new(),
        count => format!(" So did {}.", counted(count as u64, "more op")),
    };
    Some(format!(
        "`{new}` took the place of `{old}`, with as many calls and about as much time.{others}"
    ))
}
