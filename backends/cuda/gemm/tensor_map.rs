//! A product's tensor maps.
//!
//! The host describes a lone group. For several it gives patterns, with the right types, boxes and
//! swizzles but no operand, which `kernels/gemm/load/describe.cuh` completes for each group.

use super::params::{MAPS_PER_GROUP, Params, StoreLayout};
use super::recipe::Recipe;
use crate::backend::Kernel;
use crate::backend::schedule::{Group, Placement};
use crate::backends::cuda::runtime::sys::MapFetch;
use crate::backends::cuda::runtime::tensor_map::{Axes, TensorMap};
use crate::base::{DataType, MAX_ALIGNMENT, Result};
use crate::spec::{GemmSpec, Role};

/// The width of a panel in `kernels/gemm/load/operand.cuh`.
const PANEL_BYTES: u32 = 128;
/// The boxes of `kernels/gemm/epilogue/store_staged.cuh`.
const STORE_BOX_ROWS: u32 = 16;
const GATED_BOX_COLUMNS: u32 = 32;

/// What one TMA instruction moves.
#[derive(Clone, Copy)]
struct BoxShape {
    element_bytes: u32,
    line_bytes: u32,
    lines: u32,
    /// See [`Recipe::gate_run`].
    gate_run: u32,
}

/// The most that the L2 cache can be asked to fetch at once.
const WIDE_FETCH_BYTES: usize = 256;

/// An operand in global memory. Lengths and strides are in bytes, and a stride of 0 is unused.
#[derive(Clone, Copy)]
struct Lines {
    start: u64,
    length: u64,
    count: u32,
    batch: u32,
    strides: [u64; 2],
}

impl Lines {
    fn of(
        base: u64,
        data_type: DataType,
        place: &Placement,
        row_major: bool,
        [batch, rows, columns]: [u32; 3],
    ) -> Self {
        let bytes = |elements: u64| data_type.bytes(elements as usize) as u64;
        let (length, count, stride) = match row_major {
            true => (columns, rows, place.row_stride),
            false => (rows, columns, place.column_stride),
        };
        let strides = [stride.into(), place.batch_stride].map(bytes);
        Self { start: base + bytes(place.offset), length: bytes(length.into()), count, batch, strides }
    }
}

/// The boxes of A, B and D. Blocks that share a tile each load an equal part of its lines.
fn boxes(recipe: Recipe<'_>, tile_rows: u32) -> [BoxShape; 3] {
    let Kernel { signature, tile: [tile_m, tile_n, tile_k], cluster: [cluster_m, cluster_n], .. } =
        *recipe.kernel;
    let [a_is_k_major, b_is_k_major] = signature.k_major();
    let d_bytes = signature.d.bytes(1) as u32;
    let load = |bits: usize, k_major: bool, extent: u32, sharers: u32| {
        let (length, lines) = if k_major { (tile_k, extent) } else { (extent, tile_k) };
        let line_bytes = (length * bits as u32 / 8).min(PANEL_BYTES);
        BoxShape { element_bytes: bits.div_ceil(8) as u32, line_bytes, lines: lines / sharers, gate_run: 0 }
    };
    [
        load(recipe.staged_bits()[0], a_is_k_major, if a_is_k_major { tile_rows } else { tile_m }, cluster_n),
        BoxShape {
            gate_run: recipe.gate_run(),
            ..load(recipe.staged_bits()[1], b_is_k_major, tile_n, cluster_m)
        },
        BoxShape {
            element_bytes: d_bytes,
            line_bytes: if recipe.kernel.needs_gate { GATED_BOX_COLUMNS * d_bytes } else { PANEL_BYTES },
            lines: STORE_BOX_ROWS,
            gate_run: 0,
        },
    ]
}

/// The maps for a launch whose other parameters are filled in. The context must be current.
pub fn encode_all(
    recipe: Recipe<'_>,
    spec: &GemmSpec,
    params: &Params,
    rows: &[Group],
) -> Result<[TensorMap; MAPS_PER_GROUP]> {
    let (group, signature) = (&params.lone_group, recipe.kernel.signature);
    let [a_base, b_base, _, d_base, ..] = params.bases;
    let [a_is_k_major, b_is_k_major] = signature.k_major();
    let (batch, m, n, k) = (group.batch, group.m, group.n, group.k);
    let [a_batch, b_batch] = [Role::A, Role::B].map(|role| spec.matrices_of(role, batch as usize) as u32);
    let lone = params.table == 0;
    let stores = lone && recipe.staging_buffers() > 0 && params.d_layout == StoreLayout::AlignedRows as u32;
    let loads = lone && recipe.loads_aligned() && k > 0;
    // As `copied_lines` in `kernels/gemm/load/operand.cuh`.
    let copy = |lines_before: u32, count: u32| {
        let length =
            u64::from(k.next_multiple_of(recipe.kernel.tile[2])) * recipe.staged_bits()[0] as u64 / 8;
        let start = params.workspace + u64::from(batch) * u64::from(lines_before) * length;
        Lines { start, length, count, batch, strides: [length, length * u64::from(count)] }
    };
    let a = || match recipe.copies_a() {
        true => copy(if recipe.expands() { n } else { 0 }, m),
        false => Lines::of(a_base, signature.a.data_type, &group.a, a_is_k_major, [a_batch, m, k]),
    };
    // Packed weights spread a partial chunk's codes over the whole chunk, which counts as 32 of s4.
    let b_depth = recipe.kernel.codes.map_or(k, |codes| k.div_ceil(128 / codes.line_bits() as u32) * 32);
    let b = || match recipe.expands() {
        true => copy(0, n),
        false => Lines::of(b_base, signature.b.data_type, &group.b, !b_is_k_major, [b_batch, b_depth, n]),
    };
    let d = || {
        Lines::of(
            d_base,
            signature.d,
            &group.d,
            true,
            [batch, m, if recipe.kernel.needs_gate { n / 2 } else { n }],
        )
    };
    let nothing =
        Lines { start: params.workspace, length: MAX_ALIGNMENT as u64, count: 1, batch: 1, strides: [0; 2] };
    let [a_box, b_box, d_box] = boxes(recipe, group.tile_rows);
    // Wide fetches save trips to memory, unless lines straddle them.
    let lines_are_wide = |place: &Placement, data_type: DataType| {
        data_type.bytes(place.row_stride.max(place.column_stride) as usize).is_multiple_of(WIDE_FETCH_BYTES)
    };
    let wide = rows.iter().all(|row| {
        lines_are_wide(&row.a, signature.a.data_type) && lines_are_wide(&row.b, signature.b.data_type)
    });
    let fetch = if wide { MapFetch::Bytes256 } else { MapFetch::Bytes128 };
    let with_edge = |lines: Option<Lines>, shape: BoxShape, has_edge: bool| -> Result<_> {
        let whole = encode(lines.unwrap_or(nothing), shape, fetch)?;
        match lines.filter(|lines| has_edge && !lines.count.is_multiple_of(shape.lines)) {
            Some(lines) => {
                Ok([whole, encode(lines, BoxShape { lines: lines.count % shape.lines, ..shape }, fetch)?])
            }
            None => Ok([whole; 2]),
        }
    };
    let [of_a, edge_of_a] = with_edge((loads && !recipe.kernel.gathers_rows).then(a), a_box, a_is_k_major)?;
    let [of_b, edge_of_b] = with_edge(loads.then(b), b_box, b_is_k_major && b_box.gate_run == 0)?;
    Ok([of_a, of_b, encode(if stores { d() } else { nothing }, d_box, fetch)?, edge_of_a, edge_of_b])
}

/// As `BoxCorner` or, with a gate, `RunsCorner` in `kernels/common/ptx/tma.cuh` counts them.
fn axes_of(lines: Lines, shape: BoxShape) -> Axes {
    let [line, matrix] = lines.strides.map(|stride| stride.max(MAX_ALIGNMENT as u64));
    let (mut axes, size) = (Axes::default(), shape.element_bytes);
    axes.push(lines.length / u64::from(size), size.into(), shape.line_bytes / size);
    match shape.gate_run {
        0 => axes.push(lines.count.into(), line, shape.lines),
        run => {
            let (runs, between_runs) = ((lines.count / (2 * run)).max(1), u64::from(run) * line);
            axes.push(run.into(), line, run);
            axes.push(2, u64::from(runs) * between_runs, 2);
            axes.push(runs.into(), between_runs, shape.lines / (2 * run));
        }
    }
    axes.push(if lines.strides[1] == 0 { 1 } else { lines.batch.into() }, matrix, 1);
    axes
}

fn encode(lines: Lines, shape: BoxShape, fetch: MapFetch) -> Result<TensorMap> {
    axes_of(lines, shape).encode(lines.start, fetch)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINES: Lines = Lines { start: 0, length: 512, count: 96, batch: 7, strides: [1024, 98304] };
    const BOX: BoxShape = BoxShape { element_bytes: 2, line_bytes: 128, lines: 32, gate_run: 0 };

    /// A stage that gets fewer bytes than it expects would be waited for forever.
    #[test]
    fn the_boxes_of_a_cluster_fill_every_kernels_tiles() {
        for kernel in super::super::manifest::manifest() {
            let (recipe, [m, n, k]) = (Recipe::of(&kernel).unwrap(), kernel.tile);
            if !recipe.family.is_hopper() || !recipe.loads_aligned() {
                continue;
            }
            for rows in (kernel.row_step..=m).step_by(kernel.row_step as usize) {
                let ([a, b, _], k_major) = (boxes(recipe, rows), kernel.signature.k_major());
                for (side, shape, lines) in [(0, a, rows), (1, b, n)] {
                    let axes = axes_of(LINES, shape);
                    let loaded: u32 = axes.in_box[1..axes.count].iter().product();
                    assert_eq!(
                        loaded * kernel.cluster[1 - side],
                        if k_major[side] { lines } else { k },
                        "{kernel}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_plain_map_has_elements_lines_and_matrices() {
        let plain = Axes {
            count: 3,
            extents: [256, 96, 7, 0, 0],
            strides: [2, 1024, 98304, 0, 0],
            in_box: [64, 32, 1, 0, 0],
        };
        assert_eq!(axes_of(LINES, BOX), plain);
        let shared = axes_of(Lines { strides: [1024, 0], ..LINES }, BOX);
        assert_eq!((shared.extents[2], shared.strides[2]), (1, MAX_ALIGNMENT as u64));
    }

    #[test]
    fn a_gated_map_pairs_each_run_of_gates_with_its_ups() {
        let gated = Axes {
            count: 5,
            extents: [256, 8, 2, 6, 7],
            strides: [2, 1024, 48 * 1024, 8 * 1024, 98304],
            in_box: [64, 8, 2, 2, 1],
        };
        assert_eq!(axes_of(LINES, BoxShape { gate_run: 8, ..BOX }), gated);
    }
}
