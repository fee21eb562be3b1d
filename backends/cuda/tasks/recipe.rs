//! Which kernel runs each task, and how it wants the rows cut.

use super::arguments::{ARGMAX_LOADS, PIECE};
use crate::spec::{Pairing, Role, Task};

const WARP: usize = 32;
/// A block of teams that are no larger than a warp.
const SHARED_BLOCK: usize = 128;
/// Up to this length, a norm with twice the threads still keeps memory busy. One row then takes less time.
const SHORT_ROW: usize = 2048;

pub(super) struct Recipe {
    pub helper: &'static str,
    pub entry_point: &'static str,
    /// In the kernel's order, with those that may be missing. The first sets the batch and the rows.
    pub operands: &'static [Role],
    /// The columns that are cut into spans, the length of one, and how many there are.
    pub columns: usize,
    pub span: usize,
    pub spans_per_row: usize,
    pub team: Team,
}

/// The threads that share a span.
#[derive(Clone, Copy)]
pub(super) enum Team {
    /// Enough for each to take so many pieces at once. Only such a kernel minds alignment.
    ForPieces(usize),
    /// The same for single elements.
    ForElements(usize),
    Warp,
    Block,
}

impl Recipe {
    pub fn of(task: &Task) -> Option<Self> {
        use Role::*;
        use Team::ForPieces;
        let rows = |helper, entry_point, operands, columns, team| Self {
            helper,
            entry_point,
            operands,
            columns,
            span: columns,
            spans_per_row: 1,
            team,
        };
        Some(match *task {
            Task::Norm(norm) => {
                let (entry_point, pieces) = match norm.residual {
                    Some(_) if norm.columns <= SHORT_ROW => ("add_norm_short", 1),
                    None if norm.columns <= SHORT_ROW => ("norm_short", 2),
                    Some(_) => ("add_norm", 2),
                    None => ("norm", 4),
                };
                rows("norm", entry_point, &[Input, Gains, Output, Residual], norm.columns, ForPieces(pieces))
            }
            Task::Rope(rope) => {
                let entry_point = match rope.pairing {
                    Pairing::Halves => "rope_halves",
                    Pairing::Neighbours => "rope_neighbours",
                };
                rows("rope", entry_point, &[Output, Frequencies, Positions], rope.pairs, ForPieces(1))
            }
            Task::Quantize(task) => {
                let entry_point = if task.codes.bits() == 4 { "quantize_s4" } else { "quantize_fp8" };
                Self {
                    span: task.scaling.length.min(task.columns),
                    spans_per_row: task.scaling.shape([1, task.columns]).columns,
                    ..rows(
                        "quantize",
                        entry_point,
                        &[Input, Output, OutputScales],
                        task.columns,
                        ForPieces(4),
                    )
                }
            }
            Task::Route(task) => {
                let entry_point = match task.experts {
                    ..=32 => "route_32",
                    33..=128 => "route_128",
                    129..=512 => "route_512",
                    _ => "route_most",
                };
                rows("route", entry_point, &[Input, Output, OutputShares, Bias], task.experts, Team::Warp)
            }
            Task::Sort(_) => rows("sort", "sort", &[Ids, Output, OutputRows, OutputEnds], 1, Team::Block),
            Task::Gather(task) => {
                rows("gather", "gather", &[Output, Input, Rows], task.columns, ForPieces(4)).in_one_round()
            }
            Task::Gating(task) => {
                let entry_point = if task.gate.is_interleaved() { "gate_interleaved" } else { "gate_apart" };
                rows("gating", entry_point, &[Output, Input, Ups], task.columns, ForPieces(1)).in_one_round()
            }
            Task::Combine(task) => {
                let operands: &[_] = match task.accumulates {
                    true => &[Output, Input, Ids, Shares, Places, Output],
                    false => &[Output, Input, Ids, Shares, Places, Addend],
                };
                rows("combine", "combine", operands, task.columns, ForPieces(1)).in_one_round()
            }
            Task::Lookup(task) => {
                let entry_point = if task.layout().is_some() { "look_up_packed" } else { "look_up_plain" };
                let operands = &[Output, Input, WeightScales, Rows];
                rows("lookup", entry_point, operands, task.columns, ForPieces(1)).in_one_round()
            }
            Task::Argmax(task) => {
                rows("argmax", "argmax", &[Input, Output], task.columns, Team::ForElements(ARGMAX_LOADS))
            }
            Task::Choose(_) | Task::Attend(_) | Task::Append(_) => return None,
        })
    }

    /// Cuts rows into spans that a warp takes at once, which spreads even one row over the chip.
    fn in_one_round(self) -> Self {
        let Team::ForPieces(pieces) = self.team else { return self };
        let span = self.columns.min(WARP * pieces * PIECE);
        Self { span, spans_per_row: self.columns.div_ceil(span.max(1)).max(1), ..self }
    }

    /// The threads of a team, and the teams of a block. They do not depend on the number of rows, so
    /// neither do a row's bits.
    pub fn block(&self, most_threads: u32) -> [u32; 2] {
        let team = match self.team {
            Team::ForPieces(pieces) => self.span.div_ceil(pieces * PIECE),
            Team::ForElements(elements) => self.span.div_ceil(elements),
            Team::Warp => WARP,
            Team::Block => most_threads as usize,
        };
        match team.next_power_of_two() {
            lanes @ ..=WARP => [lanes as u32, (SHARED_BLOCK / lanes) as u32],
            _ => [team.next_multiple_of(WARP).min(most_threads as usize) as u32, 1],
        }
    }
}
