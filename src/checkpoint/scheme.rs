//! What a config says of a layer, and of which layers it says so.

use std::collections::BTreeSet;

use regex_lite::Regex;

use super::Importer;
use crate::base::Result;

/// How a layer is quantised. What is left open, its tensors must settle.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Scheme {
    pub bits: Option<usize>,
    pub is_float: Option<bool>,
    /// The inputs that share a scale.
    pub group_size: Option<usize>,
    /// The outputs that share it too, if scales are for blocks.
    pub block_rows: Option<usize>,
    pub is_symmetric: Option<bool>,
    /// Whether a tensor must name each input's group.
    pub is_reordered: bool,
}

impl Scheme {
    /// Symmetric floats, with scales for blocks of `[outputs, inputs]`, or else for the tensor or each output.
    pub fn floats(bits: usize, block: Option<[usize; 2]>) -> Self {
        Self {
            bits: Some(bits),
            is_float: Some(true),
            group_size: Some(block.map_or(Importer::PER_CHANNEL, |[_, inputs]| inputs)),
            block_rows: block.map(|[outputs, _]| outputs),
            is_symmetric: Some(true),
            is_reordered: false,
        }
    }
}

/// A group size as a config writes it.
pub(super) fn spell_size(size: usize) -> String {
    if size == Importer::PER_CHANNEL { "-1".into() } else { size.to_string() }
}

/// One of Python's regular expressions. Those with look-around do not compile, and may match anything.
#[derive(Clone, Debug)]
struct Pattern(Option<Regex>);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Regex::as_str) == other.0.as_ref().map(Regex::as_str)
    }
}

/// A scheme, or why it cannot be read, with the layers that have it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rule {
    pub scheme: Result<Scheme>,
    names: BTreeSet<String>,
    patterns: Vec<Pattern>,
    /// Whether it is for the layers that no rule names.
    pub takes_the_rest: bool,
}

impl Rule {
    pub fn new(scheme: Result<Scheme>) -> Self {
        Self { scheme, names: BTreeSet::new(), patterns: Vec::new(), takes_the_rest: false }
    }

    pub fn for_the_rest(scheme: Result<Scheme>) -> Self {
        Self { takes_the_rest: true, ..Self::new(scheme) }
    }

    /// The rule of a list that has this scheme, which is added if there is none.
    pub fn among(rules: &mut Vec<Self>, scheme: Result<Scheme>) -> &mut Self {
        let at = rules.iter().position(|rule| rule.scheme == scheme).unwrap_or_else(|| {
            rules.push(Self::new(scheme));
            rules.len() - 1
        });
        &mut rules[at]
    }

    /// Adds a layer, or a module with all its layers.
    pub fn add_name(&mut self, name: &str) {
        self.names.insert(name.into());
    }

    /// Adds the layers whose names start with a match.
    pub fn add_pattern(&mut self, pattern: &str) {
        // A mixture of experts may have tens of thousands of patterns that each spell out one name.
        let literal = pattern.strip_suffix('$').map(|rest| rest.trim_start_matches('^').replace(r"\.", "."));
        match literal.filter(|name| is_plain_name(name)) {
            Some(name) => self.add_name(&name),
            None => self.patterns.push(Pattern(Regex::new(&format!("^(?:{pattern})")).ok())),
        }
    }

    fn names(&self, layer: &str) -> bool {
        let dots = || layer.match_indices('.').map(|(at, _)| at);
        let mut runs = [0]
            .into_iter()
            .chain(dots().map(|at| at + 1))
            .flat_map(|start| dots().chain([layer.len()]).filter_map(move |end| layer.get(start..end)));
        runs.any(|run| self.names.contains(run))
            || self.patterns.iter().flat_map(|pattern| &pattern.0).any(|regex| regex.is_match(layer))
    }
}

pub(super) fn is_plain_name(text: &str) -> bool {
    text.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter))
}

/// The schemes that a layer may have. Its tensors choose among them, since the order of a config's rules does
/// not survive being saved, and a model's code may rename its layers.
pub(super) fn candidates<'r>(rules: &'r [Rule], layer: &str) -> Vec<&'r Result<Scheme>> {
    let is_named = rules.iter().any(|rule| rule.names(layer));
    let is_open = !is_named && !rules.iter().any(|rule| rule.takes_the_rest);
    let applies = |rule: &&Rule| {
        let is_unsure = rule.patterns.iter().any(|pattern| pattern.0.is_none());
        is_open || is_unsure || if is_named { rule.names(layer) } else { rule.takes_the_rest }
    };
    rules.iter().filter(applies).map(|rule| &rule.scheme).collect()
}
