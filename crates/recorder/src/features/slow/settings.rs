//! What counts as a slow step, from the program and from its environment.

use std::time::Duration;

use inferometer_model::printable;

const SWITCH: &str = "INFEROMETER_SLOW_STEPS";
const FACTOR: &str = "INFEROMETER_SLOW_STEP_FACTOR";
const FLOOR: &str = "INFEROMETER_SLOW_STEP_FLOOR";

/// Which steps [`trace_slow_steps`](crate::trace_slow_steps) traces. By default, those that take
/// three times as long as usual, and at least 10 ms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowSteps {
    pub(super) factor: f64,
    pub(super) floor: Duration,
}

impl Default for SlowSteps {
    fn default() -> Self {
        Self {
            factor: 3.0,
            floor: Duration::from_millis(10),
        }
    }
}

impl SlowSteps {
    /// The same for steps that take `factor` times as long as usual. Anything below 1 counts as 1.
    #[must_use]
    pub fn with_factor(self, factor: f64) -> Self {
        let factor = factor.max(1.0);
        Self { factor, ..self }
    }

    /// The same for steps that take at least `floor`.
    #[must_use]
    pub fn with_floor(self, floor: Duration) -> Self {
        Self { floor, ..self }
    }
}

/// The variables laid over what the program `asked` for, or none for off. A malformed one is
/// passed to `warn` and has no effect.
pub(super) fn resolve(
    asked: Option<SlowSteps>,
    env: impl Fn(&str) -> Option<String>,
    mut warn: impl FnMut(String),
) -> Option<SlowSteps> {
    let get = |name| {
        let value = env(name)?
            .trim_matches([' ', '\t', '\r', '\n', '"', '\''])
            .to_lowercase();
        (!value.is_empty()).then_some(value)
    };
    let mut ignore = |name, value: &str, wanted| {
        warn(format!(
            "{name}: `{}` is ignored; give {wanted}",
            printable(value)
        ));
    };
    let mut settings = match get(SWITCH).as_deref() {
        None => asked?,
        Some("1" | "on" | "true" | "yes") => asked.unwrap_or_default(),
        Some("0" | "off" | "false" | "no") => return None,
        Some(other) => {
            ignore(SWITCH, other, "on or off");
            asked?
        }
    };
    if let Some(value) = get(FACTOR) {
        match value.trim_end_matches(['x', '×']).trim_end().parse::<f64>() {
            Ok(factor) if factor >= 1.0 && factor.is_finite() => settings.factor = factor,
            _ => ignore(FACTOR, &value, "a number from 1 on, such as 2.5"),
        }
    }
    if let Some(value) = get(FLOOR) {
        match humantime::parse_duration(&value) {
            Ok(floor) => settings.floor = floor,
            Err(_) => ignore(FLOOR, &value, "a time with its unit, such as 50ms"),
        }
    }
    Some(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(asked: Option<SlowSteps>, set: &[(&str, &str)]) -> (Option<SlowSteps>, Vec<String>) {
        let env = |name: &str| Some(set.iter().find(|(key, _)| *key == name)?.1.to_owned());
        let mut warnings = Vec::new();
        (resolve(asked, env, |line| warnings.push(line)), warnings)
    }

    #[test]
    fn the_environment_has_the_last_word_as_people_type_it() {
        let asked = SlowSteps::default().with_factor(9.0);
        assert_eq!(read(None, &[(FACTOR, "2")]).0, None);
        assert_eq!(read(Some(asked), &[(SWITCH, "")]).0, Some(asked));
        assert_eq!(read(Some(asked), &[(SWITCH, "Off")]).0, None);
        let set = [(SWITCH, "\"TRUE\" "), (FACTOR, "2.5x"), (FLOOR, "50 MS")];
        let floor = Duration::from_millis(50);
        assert_eq!(
            read(None, &set),
            (Some(SlowSteps { factor: 2.5, floor }), vec![])
        );
    }

    #[test]
    fn a_malformed_variable_is_named_and_changes_nothing() {
        let asked = Some(SlowSteps::default());
        for (name, value) in [
            (SWITCH, "3"),
            (FACTOR, "0.5"),
            (FACTOR, "NaN"),
            (FLOOR, "50"),
        ] {
            let (settings, warnings) = read(asked, &[(name, value)]);
            assert_eq!(settings, asked);
            assert!(
                warnings[0].starts_with(&format!("{name}: ")),
                "{warnings:?}"
            );
        }
    }
}
