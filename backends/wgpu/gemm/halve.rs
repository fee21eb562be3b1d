//! Halving a group whose lines lie so far apart that no binding holds even one tile of them.
//!
//! The halves are products of their own, whose tiles may be mostly empty. So this is the last resort.

use super::footprint::{COLUMNS, Footprint, ROWS};
use super::section::Cutter;
use crate::backend::schedule::Group;
use crate::base::Scaling;
use crate::spec::Operation;

/// Two groups that do the work of `group`, parted along the axis that spreads `culprit` the most.
pub fn halves(
    cutter: &Cutter<'_, '_>,
    group: &Group,
    operands: &[Footprint<'_>],
    culprit: &Footprint<'_>,
) -> Option<[Group; 2]> {
    let choices =
        culprit.strides().filter_map(|(axis, stride)| Some((stride, axis, middle(cutter, group, axis)?)));
    let (_, axis, middle) = choices.max()?;

    let [mut first, mut second] = [*group; 2];
    match axis {
        ROWS => (first.m, second.m) = (middle, group.m - middle),
        _ => (first.n, second.n) = (middle, group.n - middle),
    }
    for operand in operands {
        let stride = operand.strides().find(|&(along, _)| along == axis).map_or(0, |(_, stride)| stride);
        *operand.offset(&mut second) += u64::from(middle) * stride;
    }
    second.scratch = first.scratch
        + u64::from(first.batch) * u64::from(first.m) * cutter.kernel.scratch.row_bytes(first.extents());
    Some([first, second].map(|half| {
        let (tile_rows, [clusters_m, clusters_n]) =
            cutter.kernel.cover(half.extents(), cutter.kernel.tile[0]);
        Group { first_tile: 0, tile_rows, clusters_m, clusters_n, ..half }
    }))
}

/// Where an axis may be parted, if anywhere.
fn middle(
    cutter @ Cutter { launch, kernel, .. }: &Cutter<'_, '_>,
    group: &Group,
    axis: usize,
) -> Option<u32> {
    let (schedule, signature) = (launch.schedule, kernel.signature);
    let [a_is_k_major, b_is_k_major] = signature.k_major();
    let (extent, is_k_major) = match axis {
        _ if !cutter.knows_its_tiles() => return None,
        // Blocks of several rows count from the first.
        ROWS if launch.scalings[0].is_some_and(|scaling| (2..Scaling::WHOLE).contains(&scaling.lines)) => {
            return None;
        }
        // A causal mask depends on the number of rows.
        ROWS if schedule.order.causal == 0 => (group.m, a_is_k_major),
        // A softmax joins the columns, and the weights' scales are laid out for their number.
        COLUMNS if matches!(signature.operation, Operation::Gemm | Operation::Int4) => {
            (group.n, b_is_k_major)
        }
        _ => return None,
    };
    // The second half's lines must be as aligned as the first's.
    let step = if is_k_major { 1 } else { (kernel.alignment * 8 / signature.a.data_type.bits()) as u32 };
    Some(extent.div_ceil(2).next_multiple_of(step)).filter(|&middle| middle < extent)
}
