//! Reads just enough of a demangled C++ signature to find its name and its brackets.

/// Real kernels nest brackets about 15 deep.
const MAX_DEPTH: usize = 64;

const KEYWORDS: &[&str] = &[
    "bool", "char", "const", "decltype", "double", "false", "float", "int", "long", "operator",
    "short", "signed", "true", "unsigned", "void", "volatile",
];

#[derive(Debug, PartialEq)]
pub(super) enum Node<'a> {
    /// A name, keyword or number.
    Word(&'a str),
    /// `::`
    Scope,
    /// Any other punctuation.
    Sign(u8),
    /// An opening bracket, and what stands between its commas.
    Group(u8, Vec<Vec<Node<'a>>>),
}

pub(super) struct Function<'a> {
    /// The namespaces and classes before the name.
    pub(super) path: &'a [Node<'a>],
    pub(super) name: &'a str,
    /// The template arguments.
    pub(super) arguments: &'a [Vec<Node<'a>>],
    pub(super) parameters: &'a [Vec<Node<'a>>],
}

impl<'a> Function<'a> {
    /// Takes `result path::name<arguments>(parameters)` apart.
    pub(super) fn find(nodes: &'a [Node<'a>]) -> Option<Self> {
        let (nodes, parameters) = split_group(nodes, b'(');
        let (nodes, arguments) = split_group(nodes, b'<');
        let [before @ .., Node::Word(name)] = nodes else {
            return None;
        };
        let mut result = before;
        while let [rest @ .., Node::Scope] = result {
            let (rest, _) = split_group(split_group(rest, b'(').0, b'<');
            result = rest.split_last()?.1;
        }
        // A kernel returns `void`, perhaps through `enable_if<…>::type`. Other words are prose.
        let is_signature = matches!(
            result,
            [] | [.., Node::Word("void" | "type") | Node::Group(..)]
        );
        let has_brackets = !arguments.is_empty() || !parameters.is_empty();
        let path = &before[result.len()..];
        (is_signature && has_brackets).then_some(Self {
            path,
            name,
            arguments,
            parameters,
        })
    }

    pub(super) fn namespaces(&self) -> impl Iterator<Item = &'a str> {
        self.path.iter().filter_map(|node| match node {
            Node::Word(word) => Some(*word),
            _ => None,
        })
    }
}

fn split_group<'a>(nodes: &'a [Node<'a>], bracket: u8) -> (&'a [Node<'a>], &'a [Vec<Node<'a>>]) {
    match nodes {
        [rest @ .., Node::Group(open, items)] if *open == bracket => (rest, items),
        _ => (nodes, &[]),
    }
}

pub(super) fn is_identifier(word: &str) -> bool {
    !word.starts_with(|c: char| c.is_ascii_digit()) && !KEYWORDS.contains(&word)
}

/// `None` where brackets do not pair up or nest too deeply. Anonymous namespaces are left out.
pub(super) fn parse(mut text: &str) -> Option<Vec<Node<'_>>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
    // Each open bracket, with the nodes before it and the items that are complete within it.
    let mut open: Vec<(u8, Vec<Node>, Vec<Vec<Node>>)> = Vec::new();
    let mut nodes = Vec::new();
    while let Some(&byte) = text.as_bytes().first() {
        let anonymous = ["(anonymous namespace)::", "<unnamed>::"];
        if let Some(rest) = anonymous
            .iter()
            .find_map(|spelling| text.strip_prefix(spelling))
        {
            text = rest;
            continue;
        }
        let inner = open.last().map(|&(bracket, ..)| bracket);
        let mut len = 1;
        match (inner, byte) {
            (_, b' ') => {}
            (_, b'<') if is_comparison(&nodes) => nodes.push(Node::Sign(byte)),
            (_, b'<' | b'(' | b'[' | b'{') if open.len() == MAX_DEPTH => return None,
            (_, b'<' | b'(' | b'[' | b'{') => {
                open.push((byte, std::mem::take(&mut nodes), Vec::new()))
            }
            (Some(b'<'), b'>') | (Some(b'('), b')') | (Some(b'['), b']') | (Some(b'{'), b'}') => {
                let (bracket, before, mut items) = open.pop()?;
                items.push(std::mem::replace(&mut nodes, before));
                nodes.push(Node::Group(bracket, items));
            }
            (Some(_), b',') => open.last_mut()?.2.push(std::mem::take(&mut nodes)),
            _ if text.starts_with("::") => {
                len = 2;
                nodes.push(Node::Scope);
            }
            _ if text.starts_with(is_word) => {
                len = text.len() - text.trim_start_matches(is_word).len();
                nodes.push(Node::Word(&text[..len]));
            }
            _ => nodes.push(Node::Sign(byte)),
        }
        text = &text[len..];
    }
    open.is_empty().then_some(nodes)
}

/// Whether a `<` after `nodes` compares, as in `enable_if<(N)<(8), void>`, and opens no bracket.
fn is_comparison(nodes: &[Node<'_>]) -> bool {
    match nodes {
        [.., Node::Word("operator"), Node::Group(..)] => false,
        [.., Node::Word(word)] => !is_identifier(word),
        _ => true,
    }
}
