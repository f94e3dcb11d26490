//! Hashes a signature by what it means, since each profiler's demangler spells it differently:
//! Nsight Systems writes `f<(int)4, (bool)1, float>(const T3 *)` for `f<4, true, float>(float const*)`.

use std::hash::Hasher;

use super::syntax::{Function, Node};

pub(super) fn of(function: &Function<'_>) -> u32 {
    let mut hash = Fingerprint::default();
    hash.item(function.path, &[]);
    hash.word(function.name);
    hash.list(function.arguments, &[]);
    hash.word("(");
    hash.list(function.parameters, function.arguments);
    let hash = hash.hasher.finish();
    (hash ^ (hash >> 32)) as u32
}

#[derive(Default)]
struct Fingerprint {
    hasher: fnv::FnvHasher,
    /// Each `T1` hashes a template argument again, so their number is limited to bound the time.
    substitutions: u32,
}

impl Fingerprint {
    const MAX_SUBSTITUTIONS: u32 = 256;

    fn word(&mut self, word: &str) {
        self.hasher.write(word.as_bytes());
        self.hasher.write(b" ");
    }

    fn list(&mut self, items: &[Vec<Node<'_>>], arguments: &[Vec<Node<'_>>]) {
        // An empty pack leaves a comma behind in some spellings.
        let is_empty = |item: &[Node<'_>]| match item {
            [Node::Word(word), .., Node::Sign(b'.')] => position(word) == Some(arguments.len()),
            _ => item.is_empty(),
        };
        for (at, item) in items.iter().filter(|item| !is_empty(item)).enumerate() {
            if at > 0 {
                self.word(",");
            }
            self.item(item, arguments);
        }
    }

    /// `arguments` are what `T1`, `T2` and so on stand for.
    fn item(&mut self, nodes: &[Node<'_>], arguments: &[Vec<Node<'_>>]) {
        let consts = self.nodes(nodes, arguments);
        (0..consts).for_each(|_| self.word("const"));
    }

    /// Returns the number of `const`s, which stand before or after their type.
    fn nodes(&mut self, nodes: &[Node<'_>], arguments: &[Vec<Node<'_>>]) -> usize {
        let mut consts = 0;
        for (at, node) in nodes.iter().enumerate() {
            let (before, after) = (&nodes[..at], &nodes[at + 1..]);
            match node {
                Node::Word("const") => consts += 1,
                Node::Word("void" | "instance" | "typename")
                | Node::Scope
                | Node::Sign(b'#' | b'.') => {}
                Node::Word("true") => self.word("1"),
                Node::Word("false") => self.word("0"),
                Node::Word(word) if word.starts_with(|c: char| c.is_ascii_digit()) => {
                    self.word(word.trim_end_matches(['u', 'l']));
                }
                Node::Word(word) => match self.substitute(word, arguments) {
                    Some(pack) if after.ends_with(&[const { Node::Sign(b'.') }; 3]) => {
                        self.list(pack, &[])
                    }
                    Some([argument, ..]) => consts += self.nodes(argument, &[]),
                    _ => self.word(word),
                },
                Node::Sign(sign) => self.hasher.write(&[*sign]),
                Node::Group(b'<', items) => {
                    self.word("<");
                    self.list(items, arguments);
                    self.word(">");
                }
                Node::Group(b'(', _) if is_cast(after) => {}
                // The parameters of a template around a lambda, whose `T1` is that template's own.
                Node::Group(b'(', _) if matches!(before.last(), Some(Node::Group(b'<', _))) => {}
                Node::Group(_, items) => self.list(items, arguments),
            }
        }
        consts
    }

    /// The arguments from the one that `word` stands for.
    fn substitute<'a>(
        &mut self,
        word: &str,
        arguments: &'a [Vec<Node<'a>>],
    ) -> Option<&'a [Vec<Node<'a>>]> {
        let rest = arguments.get(position(word)?..)?;
        self.substitutions += 1;
        (self.substitutions <= Self::MAX_SUBSTITUTIONS).then_some(rest)
    }
}

/// The index of the template argument that a word such as `T1` stands for.
fn position(word: &str) -> Option<usize> {
    word.strip_prefix('T')?
        .parse::<usize>()
        .ok()?
        .checked_sub(1)
}

/// Whether parentheses before `after` give the type of a number.
fn is_cast(after: &[Node<'_>]) -> bool {
    match after {
        [Node::Word(word), ..] => word.starts_with(|c: char| c.is_ascii_digit()),
        [Node::Sign(b'-'), ..] => true,
        _ => false,
    }
}
