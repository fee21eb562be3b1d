//! The recipes of the tasks that a mixture of experts is made of.

use super::{MOST_HELD, MOST_UNALIGNED, Recipe, USUAL_HELD};
use crate::backends::refusals::{BAD_EXPERT, BAD_ROW};
use crate::backends::wgpu::runtime::ports::{Access, PIECE};
use crate::backends::wgpu::runtime::shader::{Shader, constant, each, files, float, number, shouted};
use crate::backends::wgpu::runtime::{THREADS, activations, fault};
use crate::backends::wgpu::tasks::shader::BOARD;
use crate::spec::Role;
use crate::spec::task::{Choose, Combine, Gather, Gating, LocalExperts, Route, Sort};

fn held(access: Access) -> u32 {
    if access == Access::Aligned { USUAL_HELD } else { MOST_UNALIGNED }
}

/// A `switch` that says whether there is an operand in some role, and a `port` for it. Without one, that is the output's.
fn optional(switch: &str, port: &str, role: Option<Role>) -> Shader {
    constant(switch, role.is_some()) + constant(port, shouted(role.unwrap_or(Role::Output)))
}

fn settings(top: usize, LocalExperts { first, count, total }: LocalExperts) -> [u32; 4] {
    [top, first, count, total].map(|setting| setting as u32)
}

pub fn route(task: Route) -> Recipe {
    routing(task, (task.experts as u32).next_power_of_two().min(THREADS), files!("rows/logits/given"))
}

pub fn choose(Choose { columns, route, .. }: Choose) -> Recipe {
    let (columns, experts) = (columns as u32, route.experts as u32);
    let logits = number("COLUMNS", columns)
        + number("BOARD", BOARD.number())
        + files!("rows/logits/posted").binds([BOARD]);
    let recipe = routing(route, THREADS, logits);
    Recipe {
        scalars: &[Role::Bias, Role::Output, Role::OutputShares],
        whole: &[Role::Router],
        has_whole_pieces: columns.is_multiple_of(PIECE),
        threads_per_row: experts * THREADS,
        loop_turns: recipe.loop_turns + columns.div_ceil(THREADS * PIECE),
        board_words: experts + 1,
        ..recipe
    }
}

/// `shaders/rows/route.wgsl` for a `team` of threads, after the part that has the `logits`.
fn routing(Route { experts, bias, routing, .. }: Route, team: u32, logits: Shader) -> Recipe {
    let experts = experts as u32;
    let held = experts.div_ceil(team);
    let parts = number("TEAM", team)
        + number("HELD", held)
        + optional("HAS_BIAS", "BIASES", bias.map(|_| Role::Bias))
        + constant("IS_SIGMOID", routing.is_sigmoid)
        + constant("LIMITS_GROUPS", routing.kept_groups < routing.groups)
        + constant("RENORMALIZES", routing.renormalizes)
        + float("EPSILON", Route::EPSILON)
        + files!("rows/team", "rows/keys", "rows/route")
        + logits;
    Recipe {
        scalars: &[Role::Input, Role::Bias, Role::Output, Role::OutputShares],
        has_whole_pieces: false,
        threads_per_row: team,
        settings: [experts, routing.scale.to_bits(), routing.groups as u32, routing.kept_groups as u32],
        loop_turns: (held + 2) * experts,
        ..Recipe::of_pieces(parts, 0, 1)
    }
}

pub fn gather(Gather { columns, .. }: Gather, access: Access) -> Recipe {
    const HELD: &str = "ptr<function, Held>";
    let held = held(access);
    let parts = number("HELD", held)
        + number("BAD_ROW", BAD_ROW)
        + fault::reporter()
        + files!("rows/gather")
        + each("take_piece", &[HELD, "Seat", "u32"], held)
        + each("put_piece", &[HELD, "Seat"], held);
    Recipe { scalars: &[Role::Rows], whole: &[Role::Input], ..Recipe::of_pieces(parts, columns, held) }
}

pub fn gating(Gating { columns, gate, .. }: Gating) -> Recipe {
    let pairs =
        if gate.is_interleaved() { files!("rows/pairs/interleaved") } else { files!("rows/pairs/apart") };
    Recipe::of_pieces(activations::gate(gate) + pairs + files!("rows/gating"), columns, 1)
}

/// All its operands are whole, so that it has one row of threads.
pub fn sort(Sort { top, experts }: Sort) -> Recipe {
    const ALL: &[Role] = &[Role::Ids, Role::Output, Role::OutputRows, Role::OutputEnds];
    Recipe {
        scalars: ALL,
        whole: ALL,
        has_whole_pieces: false,
        threads_per_row: (experts.count as u32 + 1) * THREADS,
        settings: settings(top, experts),
        loop_turns: (top as u32 + 2).saturating_mul(2),
        ..Recipe::of_pieces(files!("rows/sort"), 0, 1)
    }
}

pub fn combine(task @ Combine { columns, top, experts, .. }: Combine, access: Access) -> Recipe {
    const TERMS: &str = "ptr<function, Terms>";
    // Unsorted tokens are few, so their threads have registers to spare.
    let most = if access == Access::Aligned && !task.is_sorted { MOST_HELD } else { held(access) };
    let held = most.min(top.max(1) as u32);
    let added = task.addend.map(|_| Role::Addend).or(task.accumulates.then_some(Role::Output));
    let parts = number("HELD", held)
        + number("BAD_EXPERT", BAD_EXPERT)
        + optional("IS_SORTED", "SORTED", task.is_sorted.then_some(Role::Places))
        + optional("ADDS", "ADDED", added)
        + fault::reporter()
        + files!("rows/combine")
        + each("take_term", &[TERMS, "Seat", "Span", "u32"], held)
        + each("add_term", &["ptr<function, mat2x4f>", TERMS], held);
    Recipe {
        scalars: &[Role::Ids, Role::Shares, Role::Places],
        whole: &[Role::Input],
        settings: settings(top, experts),
        loop_turns: top as u32,
        ..Recipe::of_pieces(parts, columns, 1)
    }
}
