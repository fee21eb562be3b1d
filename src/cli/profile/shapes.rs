//! Problem sizes as people type them.

use std::path::Path;
use std::sync::Arc;

use super::sweep::integer;
use crate::base::{Result, ensure, error};
use crate::cli::read_lines;
use crate::spec::Extents;

/// The groups of one problem.
pub(super) type Groups = Arc<[Extents]>;

/// `MxNxK`, with any spaces, and `X` or `×` for `x`.
pub(super) fn parse_shape(text: &str) -> Result<Extents> {
    let parts: Vec<_> = text.split(['x', 'X', '×']).collect();
    let shown: String = text.chars().take(60).collect();
    let [m, n, k] = parts[..] else {
        return Err(error!(InvalidArgument, "'{shown}' is not MxNxK, such as 128x256x64"));
    };
    let [m, n, k] =
        [m, n, k].map(|part| integer(part).map_err(|error| error.within(format_args!("in '{shown}'"))));
    Ok([m?, n?, k?].map(|extent| extent as usize).into())
}

/// `[MxNxK][MxNxK]`. A lone group needs no brackets.
pub(super) fn parse_groups(text: &str) -> Result<Groups> {
    let text = text.trim();
    if !text.contains(['[', ']']) {
        return Ok([parse_shape(text)?].into());
    }
    let group = |part: &str| {
        let inside = part.trim().strip_prefix('[').and_then(|part| part.strip_suffix(']'));
        parse_shape(inside.ok_or_else(|| error!(InvalidArgument, "'{part}' is not [MxNxK]"))?)
    };
    text.split_inclusive(']').map(group).collect()
}

/// A file of one `MxNxK` a line.
pub(super) fn read_groups(path: &Path) -> Result<Groups> {
    let groups = read_lines(path, parse_shape)?;
    ensure!(!groups.is_empty(), InvalidArgument, "{} holds no MxNxK line", path.display());
    Ok(groups.into())
}

/// What [`parse_groups`] reads.
pub(super) fn spell(groups: &[Extents]) -> String {
    groups.iter().map(|Extents { m, n, k, .. }| format!("[{m}x{n}x{k}]")).collect()
}
