//! Label matchers. Users' text enters a query only through here.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

/// A name, an operator, and a value that is in one of PromQL's three quotes or bare.
static MATCHER: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#""((?:[^"\\]|\\.)*)"|'([^']*)'|`([^`]*)`|((?:[^,"'`{]|\{[0-9,]*\})*)"#;
    Regex::new(&format!(
        r"^\s*([a-zA-Z_][a-zA-Z0-9_.]*)\s*(=~|!~|!=|==?)\s*(?:{value})\s*(?:,|$)"
    ))
    .expect("the pattern is valid")
});

/// Matchers that all have to hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selector(Vec<String>);

impl Selector {
    /// Reads `cluster=eu`, or a list such as `{cluster="eu", k8s_pod_name=~"chat-.*"}`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let inner = text
            .strip_prefix('{')
            .and_then(|text| text.strip_suffix('}'));
        let mut rest = inner.unwrap_or(text);
        let mut selector = Self::default();
        while !rest.trim().is_empty() {
            let found = (MATCHER.captures(rest))
                .ok_or(r#"write a matcher as cluster=eu or k8s_pod_name=~"chat-.*""#)?;
            let value = match (found.get(3), found.get(4).or(found.get(5))) {
                (Some(quoted), _) => serde_json::from_str(&format!("\"{}\"", quoted.as_str()))
                    .map_err(|_| r"between double quotes, write a backslash as \\")?,
                (_, Some(raw)) => raw.as_str().to_owned(),
                _ => found[6].trim().to_owned(),
            };
            // OpenTelemetry's dots are stored as underscores.
            let name = found[1].replace('.', "_");
            selector = selector.and(&name, &found[2].replace("==", "="), &value);
            rest = &rest[found[0].len()..];
        }
        Ok(selector)
    }

    pub(super) fn and(&self, name: &str, operator: &str, value: &str) -> Self {
        // Each escape of JSON that serde writes is one of PromQL too.
        let matcher = format!("{name}{operator}{}", serde_json::Value::from(value));
        Self(self.0.iter().cloned().chain([matcher]).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Self> for Selector {
    fn from_iter<I: IntoIterator<Item = Self>>(selectors: I) -> Self {
        Self(selectors.into_iter().flat_map(|each| each.0).collect())
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.0.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matchers_are_taken_with_or_without_quotes_and_braces() {
        for (typed, meant) in [
            ("cluster=eu", r#"{cluster="eu"}"#),
            (
                " k8s.pod.name =~ chat-\\d{1,2} ",
                r#"{k8s_pod_name=~"chat-\\d{1,2}"}"#,
            ),
            (
                r#"{a="x,\"y", b!='z\', c!~`}`,}"#,
                r#"{a="x,\"y",b!="z\\",c!~"}"}"#,
            ),
            ("a==1,b=", r#"{a="1",b=""}"#),
            ("a=x} or up", r#"{a="x} or up"}"#),
        ] {
            assert_eq!(Selector::parse(typed).unwrap().to_string(), meant);
        }
    }

    #[test]
    fn what_is_no_matcher_is_refused() {
        for typed in ["eu", "a:b", r#"a="x"} or up{b="y""#, r#"a="x"#, "a=1,2"] {
            assert!(Selector::parse(typed).is_err(), "{typed}");
        }
    }
}
