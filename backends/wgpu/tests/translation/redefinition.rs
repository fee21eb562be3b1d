//! A search for names that are defined twice, which is quick enough for every shader.
//!
//! It reads only naga's HLSL and MSL, which have a statement on each line and indent every block.

use std::collections::HashSet;

use anyhow::{Result, bail};

/// Words that start a statement which could pass for a declaration.
const KEYWORDS: [&str; 8] = ["return", "if", "while", "for", "switch", "case", "do", "else"];

pub fn refuse(text: &str) -> Result<()> {
    match find(text) {
        Some(head) => bail!("`{head}` is defined twice"),
        None => Ok(()),
    }
}

/// The first definition that a block repeats.
pub fn find(text: &str) -> Option<&str> {
    let mut blocks: Vec<HashSet<&str>> = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        let statement = line.trim_start();
        let indent = line.len() - statement.len();
        blocks.resize_with(indent + 1, HashSet::new);
        if let Some(head) = definition(statement, indent == 0).filter(|head| !blocks[indent].insert(head)) {
            return Some(head);
        }
    }
    None
}

/// A variable's type and name. At the top level, also a type, or a function with its parameters.
fn definition(statement: &str, is_top_level: bool) -> Option<&str> {
    let head =
        statement.split_once(" = ").map_or(statement, |(head, _)| head).trim_end_matches([';', '{', ' ']);
    let (first, rest) = head.split_once(' ')?;
    let is_type = first.chars().all(|letter| letter.is_alphanumeric() || "_:".contains(letter));
    // MSL puts a function's parameters on the lines after its name, which may be overloaded.
    let is_whole = if is_top_level { !rest.ends_with('(') } else { !rest.contains('(') };
    (is_type && is_whole && !KEYWORDS.contains(&first)).then_some(head)
}
