//! The argument of a task's kernel, made of the structs in `kernels/rows/spans.cuh`.

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice};

use super::recipe::Recipe;
use crate::backend::{Operand, Operands};
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::refusals::{BAD_EXPERT, BAD_ROW};
use crate::base::{MAX_ALIGNMENT, Result, Shape};
use crate::spec::task::{Combine, LocalExperts, Lookup, Route, Sort};
use crate::spec::{Gate, Role, Routing, Task, WeightLayout, Zeros};

/// The elements of a piece in `kernels/common/piece.cuh`.
pub const PIECE: usize = 8;
/// The heads that `kernels/rows/rope.cu` turns together.
const HEADS: usize = 2;
/// The loads that a thread of `kernels/rows/argmax.cu` has in flight.
pub const ARGMAX_LOADS: usize = 16;
/// The slots that are worth a block of `kernels/rows/sort.cu`, and the most blocks, each of which counts every slot.
const LEAST_SHARE: usize = 32;
const MOST_SHARES: usize = 128;
/// Enough for any task's operands and settings.
const ROOM: usize = 336;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Radix {
    inverse: u64,
    count: u64,
}

impl Radix {
    fn new(count: usize) -> Self {
        Self { inverse: u64::MAX / count.max(1) as u64, count: count as u64 }
    }
}

#[repr(C)]
struct Spans {
    count: u64,
    per_row: Radix,
    inner: Radix,
    batch_first: u32,
    columns: u32,
    length: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Rows {
    start: u64,
    /// Between matrices, rows and spans, in bytes.
    strides: [u64; 3],
    data_type: u32,
    padding: u32,
}

#[repr(C)]
pub struct Arguments {
    spans: Spans,
    /// As many [`Rows`] as the kernel declares, and then its [`settings`].
    rest: [u8; ROOM],
}

impl Arguments {
    /// Also says whether all pieces are whole and aligned. `fault` is where bad indices are reported.
    pub(super) fn new(
        task: &Task,
        recipe: &Recipe,
        given: &Operands<'_>,
        fault: u64,
    ) -> Result<(Self, bool)> {
        let (mut rest, mut is_aligned) = (Vec::with_capacity(ROOM), recipe.columns.is_multiple_of(PIECE));
        for &role in recipe.operands {
            let found = given.get(role).map(|operand| rows_of(role, operand, recipe.span)).transpose()?;
            let (rows, has_aligned_pieces) = found.unwrap_or((Rows::zeroed(), true));
            rest.extend(bytes_of(&rows));
            is_aligned &= has_aligned_pieces;
        }

        let operand = |role| given.get(role).expect("the core has checked the task's operands");
        let Operand { shape, strides: [batch_stride, row_stride, _], .. } = *operand(recipe.operands[0]);
        let is_shared = |&role: &Role| operand(role).strides[0] == 0;
        let pairs_heads = matches!(task, Task::Rope(_)) && recipe.operands[1..].iter().all(is_shared);
        let (batch, rows) = match task {
            Task::Sort(_) => {
                (1, operand(Role::OutputRows).shape.rows.div_ceil(LEAST_SHARE).clamp(1, MOST_SHARES))
            }
            _ if pairs_heads => (shape.batch.div_ceil(HEADS), shape.rows),
            _ => (shape.batch, shape.rows),
        };
        // Spans follow each other as they do in memory.
        let batch_first = batch_stride < row_stride;
        let spans = Spans {
            count: batch as u64 * rows as u64 * recipe.spans_per_row as u64,
            per_row: Radix::new(recipe.spans_per_row),
            inner: Radix::new(if batch_first { batch } else { rows }),
            batch_first: batch_first.into(),
            columns: recipe.columns as u32,
            length: recipe.span as u32,
        };
        rest.extend(cast_slice(&settings(task, |role| operand(role).shape, pairs_heads, fault)));
        let mut arguments = Self { spans, rest: [0; ROOM] };
        arguments.rest[..rest.len()].copy_from_slice(&rest);
        Ok((arguments, is_aligned))
    }

    pub fn span_count(&self) -> u64 {
        self.spans.count
    }
}

/// Also says whether any pieces that it has are aligned.
fn rows_of(role: Role, operand: &Operand<'_>, span: usize) -> Result<(Rows, bool)> {
    let &Operand { buffer, data_type, offset, strides: [batch, row, column], .. } = operand;
    let bytes = |elements| data_type.bytes(elements) as u64;
    let (between_spans, has_pieces) = match role {
        Role::OutputScales => (column, false),
        Role::Positions | Role::Rows | Role::Ids | Role::Shares | Role::Places => (0, false),
        _ => (span, true),
    };
    let (start, strides) =
        (buffer.get::<Memory>()?.address + bytes(offset), [batch, row, between_spans].map(bytes));
    let starts = strides.iter().fold(start, |bits, stride| bits | stride);
    let is_aligned = !has_pieces || starts.is_multiple_of(bytes(PIECE).min(MAX_ALIGNMENT as u64));
    Ok((Rows { start, strides, data_type: data_type as u32, padding: 0 }, is_aligned))
}

/// The members of a kernel's struct that follow its operands.
fn settings(task: &Task, shape: impl Fn(Role) -> Shape, pairs_heads: bool, fault: u64) -> Vec<u32> {
    let after = |wide: &[u64], numbers: &[usize]| {
        cast_slice(wide).iter().copied().chain(numbers.iter().map(|&number| number as u32)).collect()
    };
    match *task {
        Task::Quantize(_) | Task::Argmax(_) | Task::Choose(_) | Task::Attend(_) | Task::Append(_) => {
            Vec::new()
        }
        Task::Norm(norm) => vec![norm.epsilon.to_bits()],
        Task::Rope(_) => vec![if pairs_heads { shape(Role::Output).batch as u32 } else { 0 }],
        Task::Route(Route {
            routing: Routing { top, is_sigmoid, renormalizes, scale, groups, kept_groups },
            ..
        }) => {
            vec![
                top as u32,
                is_sigmoid.into(),
                renormalizes.into(),
                groups as u32,
                kept_groups as u32,
                scale.to_bits(),
            ]
        }
        Task::Sort(Sort { top, experts: LocalExperts { first, count, .. } }) => {
            after(cast_slice(&[Radix::new(top)]), &[shape(Role::OutputRows).rows, first, count])
        }
        Task::Gather(_) => after(&[fault, BAD_ROW.into()], &[shape(Role::Input).rows]),
        Task::Lookup(task) => {
            [after(&[fault, BAD_ROW.into()], &[shape(Role::Input).rows]), decoding_words(task)].concat()
        }
        Task::Gating(task) => gate_words(task.gate).into(),
        Task::Combine(Combine { top, experts: LocalExperts { first, count, total }, .. }) => {
            after(&[fault, BAD_EXPERT.into()], &[top, shape(Role::Input).rows, first, count, total])
        }
    }
}

/// The `Lookup` of `kernels/rows/lookup.cu`, from its scale on.
fn decoding_words(Lookup { columns, format, activations, scale, .. }: Lookup) -> Vec<u32> {
    let (layout, (code_type, levels)) =
        (WeightLayout::new(format, activations, columns), format.codes.as_type_or_levels());
    let numbers = [
        layout.line_bits,
        format.codes.high_bits(),
        format.stored_group_size(),
        format.shared_point().into(),
        (format.zeros == Zeros::Points).into(),
        code_type as usize,
        layout.scale_type as usize,
    ];
    let sections = layout.sections().into_iter().flat_map(|section| [section.start, section.entry_bytes]);
    let numbers = numbers.into_iter().chain(sections).map(|number| number as u32);
    [scale.to_bits()].into_iter().chain(numbers).chain(levels.map(f32::to_bits)).collect()
}

/// The `Gate` of `kernels/common/activation.cuh`.
fn gate_words(gate: Gate) -> [u32; 2] {
    [gate.activation() as u32, gate.limit().map_or(0, f32::to_bits)]
}

/// A task's helper, followed by C++ that fails to compile unless its structs and constants are as they are here.
#[cfg(test)]
pub fn checked_source(task: &Task) -> Option<String> {
    let (recipe, spelled) = (Recipe::of(task)?, format!("{task:?}"));
    let name = spelled.split('(').next().unwrap();
    let words = settings(task, |_| [1, 1].into(), false, 0).len();
    let rest = (recipe.operands.len() * size_of::<Rows>() + 4 * words).next_multiple_of(8);
    assert!(rest <= ROOM);
    let sizes =
        [("Spans", size_of::<Spans>()), ("Rows", size_of::<Rows>()), (name, size_of::<Spans>() + rest)];
    let constants = match task {
        Task::Rope(_) => format!("PIECE == {PIECE} && HEADS == {HEADS}"),
        Task::Route(_) => {
            format!("MOST_EXPERTS == {} && EPSILON == {:e}f", crate::spec::task::MOST_EXPERTS, Route::EPSILON)
        }
        Task::Gating(_) => format!("Gate::CLAMPED_SLOPE == {}f", Gate::CLAMPED_SLOPE),
        Task::Sort(_) => format!("MOST_EXPERTS == {}", crate::spec::task::MOST_EXPERTS),
        Task::Lookup(_) => {
            format!("BAND == {} && BLOCK == {}", WeightLayout::BAND, crate::spec::WeightFormat::BLOCK)
        }
        Task::Argmax(_) => format!("AT_ONCE == {ARGMAX_LOADS}"),
        _ => format!("PIECE == {PIECE}"),
    };
    let claims = sizes.map(|(name, size)| format!("sizeof({name}) == {size}")).into_iter().chain([constants]);
    let source = crate::backends::cuda::runtime::sources::helper(recipe.helper);
    Some(claims.fold(source.into(), |source, claim| format!("{source}static_assert({claim});\n")))
}
