//! What the environment asks to be captured.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Settings {
    /// The kernels and copies within graphs, in place of one record a launch.
    pub graph_nodes: bool,
    /// Every call into the runtime and the driver.
    pub api: bool,
    /// The calls that wait for the GPU.
    pub sync: bool,
}

impl Settings {
    /// Reads `INFEROMETER_GRAPHS` and `INFEROMETER_CAPTURE`. A wrong word spoils no other.
    pub fn parse(graphs: &str, capture: &str, mut complain: impl FnMut(String)) -> Self {
        let mut settings = Self::default();
        match graphs.trim().to_ascii_lowercase().as_str() {
            "" | "whole" => {}
            "nodes" => settings.graph_nodes = true,
            _ => complain(format!(
                "INFEROMETER_GRAPHS is {graphs:?}, so graphs are timed whole; use whole or nodes"
            )),
        }
        for word in capture.split(|c: char| c == ',' || c == ';' || c.is_whitespace()) {
            match word.to_ascii_lowercase().as_str() {
                "" => {}
                "api" => settings.api = true,
                "sync" => settings.sync = true,
                _ => complain(format!(
                    "{word:?} in INFEROMETER_CAPTURE is ignored; use api, sync or both"
                )),
            }
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_spaces_and_separators_make_no_difference() {
        let settings = Settings::parse(" Nodes ", "API; sync,", |why| panic!("{why}"));
        assert!(settings.graph_nodes && settings.api && settings.sync);
    }

    #[test]
    fn a_wrong_word_is_named_and_the_rest_holds() {
        let mut complaints = Vec::new();
        let settings = Settings::parse("node", "apis,sync", |why| complaints.push(why));
        assert!(!settings.graph_nodes && !settings.api && settings.sync);
        assert!(complaints[0].contains("\"node\"") && complaints[1].contains("\"apis\""));
    }
}
