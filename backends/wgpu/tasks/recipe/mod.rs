//! What each task's shader is made of, and how its threads share a row.

mod experts;
mod tokens;

use crate::backends::wgpu::runtime::THREADS;
use crate::backends::wgpu::runtime::ports::{Access, PIECE};
use crate::backends::wgpu::runtime::shader::{Shader, constant, each, files, number};
use crate::base::Scaling;
use crate::spec::task::{Norm, Quantize, Rope};
use crate::spec::{Pairing, Role, Task};

/// The pieces that a thread of a sweep usually holds, which keep enough reads in flight to fill the bus.
const USUAL_HELD: u32 = 4;

/// With more, too few threads would find registers.
const MOST_HELD: u32 = 8;

/// So many threads read 64 neighbouring bytes of a short row together.
const LEAST_TEAM: u32 = 4;

/// The heads for which a thread works out its angles once. With more, too few threads would find registers.
const HEADS: u32 = 3;

/// The most of either in a shader for unaligned rows, which takes much more code for each.
const MOST_UNALIGNED: u32 = 2;

pub struct Recipe {
    pub parts: Shader,
    /// The operands that it takes a word at a time. The others move in pieces.
    pub scalars: &'static [Role],
    /// The operands of which any thread may take any row, so that they are bound whole.
    pub whole: &'static [Role],
    /// Whether each of its pieces is whole or empty, and starts at a multiple of its length in the row.
    pub has_whole_pieces: bool,
    pub threads_per_row: u32,
    /// The matrices that one thread takes, if they share all that it only reads.
    pub matrices_per_thread: u32,
    pub settings: [u32; 4],
    /// The turns that a thread's loops take over a row.
    pub loop_turns: u32,
    /// The words of the [board](super::shader::BOARD) that each row takes.
    pub board_words: u32,
}

impl Recipe {
    pub fn of(task: &Task, access: Access) -> Self {
        match *task {
            Task::Norm(task) => norm(task, access),
            Task::Quantize(task) => quantize(task, access),
            Task::Rope(task) => rope(task, access),
            Task::Route(task) => experts::route(task),
            Task::Choose(task) => experts::choose(task),
            Task::Gather(task) => experts::gather(task, access),
            Task::Gating(task) => experts::gating(task),
            Task::Sort(task) => experts::sort(task),
            Task::Combine(task) => experts::combine(task, access),
            Task::Lookup(task) => tokens::lookup(task),
            Task::Argmax(task) => tokens::argmax(task),
            Task::Attend(_) | Task::Append(_) => unreachable!("they have tiles, not rows"),
        }
    }

    /// For threads that each take `held` pieces of a row, in a shader that has no loop over it.
    fn of_pieces(parts: Shader, columns: usize, held: u32) -> Self {
        Self {
            parts,
            scalars: &[],
            whole: &[],
            has_whole_pieces: columns.is_multiple_of(PIECE as usize),
            threads_per_row: (columns as u32).div_ceil(held * PIECE),
            matrices_per_thread: 1,
            settings: [0; 4],
            loop_turns: 0,
            board_words: 0,
        }
    }
}

fn norm(Norm { columns, residual, epsilon, .. }: Norm, access: Access) -> Recipe {
    let source =
        if residual.is_some() { files!("rows/source/residual") } else { files!("rows/source/input") };
    // A token's norm is over in microseconds, most of which a thread spends on its pieces in turn.
    let share = if columns <= (THREADS * PIECE) as usize { 1 } else { USUAL_HELD };
    let mut recipe = sweep(source + files!("rows/norm"), columns, Scaling::PER_LINE, share, access);
    recipe.settings[1] = epsilon.to_bits();
    recipe
}

fn quantize(Quantize { columns, scaling, .. }: Quantize, access: Access) -> Recipe {
    let parts = files!("common/codes", "rows/source/input", "rows/quantize");
    Recipe { scalars: &[Role::OutputScales], ..sweep(parts, columns, scaling, USUAL_HELD, access) }
}

/// `shaders/rows/sweep.wgsl` over each of a row's `blocks`, with about `share` pieces for each thread.
fn sweep(parts: Shader, columns: usize, blocks: Scaling, share: u32, access: Access) -> Recipe {
    const HELD: &str = "ptr<function, Held>";
    let length = columns.min(blocks.length) as u32;
    let pieces = length.div_ceil(PIECE).max(1);
    // It is the same for either access, and so is the order of a sum.
    let team = pieces.div_ceil(share).max(pieces.min(LEAST_TEAM)).next_power_of_two().min(THREADS);
    let held = match (pieces.div_ceil(team), access) {
        (share, Access::Unaligned) => share.min(MOST_UNALIGNED),
        (share @ ..=MOST_HELD, Access::Aligned) => share,
        (_, Access::Aligned) => USUAL_HELD,
    };
    let sweeps = pieces.div_ceil(team * held);
    let parts = number("TEAM", team)
        + number("HELD", held)
        + constant("IS_LONG", sweeps > 1)
        + files!("rows/team", "rows/sweep")
        + each("take_piece", &[HELD, "Share"], held)
        + each("measure_piece", &[HELD, "ptr<function, u32>"], held)
        + each("finish_piece", &[HELD, "Share", "u32", "Piece"], held)
        + parts;
    Recipe {
        threads_per_row: team * columns.div_ceil(blocks.length).max(1) as u32,
        settings: [length, 0, 0, 0],
        loop_turns: 2 * sweeps,
        ..Recipe::of_pieces(parts, columns, held)
    }
}

fn rope(Rope { pairs, pairing, .. }: Rope, access: Access) -> Recipe {
    const HELD: &str = "ptr<function, Heads>";
    let (pairs, heads) = (pairs as u32, if access == Access::Aligned { HEADS } else { MOST_UNALIGNED });
    let (pairs_neighbours, run) = match pairing {
        Pairing::Halves => (false, pairs),
        Pairing::Neighbours => (true, 2 * pairs),
    };
    let parts = number("HEADS", heads)
        + constant("PAIRS_NEIGHBOURS", pairs_neighbours)
        + files!("common/sine", "rows/rope")
        + each("read_head", &[HELD, "Seat"], heads)
        + each("write_head", &[HELD, "Seat", "Turn", "Turn"], heads);
    Recipe {
        scalars: &[Role::Frequencies, Role::Positions],
        has_whole_pieces: run.is_multiple_of(PIECE),
        matrices_per_thread: heads,
        settings: [pairs, 0, 0, 0],
        ..Recipe::of_pieces(parts, pairs as usize, 1)
    }
}
