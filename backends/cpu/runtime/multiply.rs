//! Products of f32 panels.

use fearless_simd::prelude::*;

use super::{Floats, LANES, Vectors, vectorized};

/// A matrix's elements, with its row and column strides.
pub type Panel<'a> = (&'a [f32], [isize; 2]);

/// Adds `a` `[m, k]` times `b` `[k, n]` to `sums`, whose rows are so far apart, by the `gemm` crate.
///
/// # Safety
///
/// Each of the three must hold all its elements.
pub unsafe fn add_product(
    (sums, stride): (&mut [f32], usize),
    [m, n, k]: [usize; 3],
    a: Panel<'_>,
    b: Panel<'_>,
) {
    let ((a, [a_row, a_column]), (b, [b_row, b_column])) = (a, b);
    let (a, b) = ((m, stride as isize, a.as_ptr(), a_row, a_column), (n, 1, b.as_ptr(), b_column, b_row));
    // Its kernels want a column-major result, so they get the transposed product.
    let [(rows, down, left, left_row, left_k), (columns, across, right, right_column, right_k)] =
        if n > 1 { [b, a] } else { [a, b] };
    // SAFETY: the caller's promise.
    unsafe {
        #[rustfmt::skip]
        gemm_f32::gemm::f32::get_gemm_fn()(
            rows, columns, k,
            sums.as_mut_ptr(), across, down, true,
            left, left_k, left_row,
            right, right_column, right_k,
            1.0, 1.0,
            false, false, false,
            gemm_common::Parallelism::None,
        );
    }
}

/// A `b` of `[k, n]` with its rows contiguous, as the `gemm` crate wants it. It would copy one element at a time.
pub fn side_by_side<'b>(
    vectors: Vectors,
    b: Panel<'b>,
    [k, n]: [usize; 2],
    copy: &'b mut Floats,
) -> Panel<'b> {
    let (lines, [1, stride]) = b else { return b };
    let width = n.next_multiple_of(LANES);
    let copy = copy.sized(k * width);
    vectorized!(vectors, simd => transpose(simd, (lines, stride as usize), [n, k], (copy, width)));
    (copy, [width as isize, 1])
}

#[inline(always)]
fn transpose<S: Simd>(
    simd: S,
    (lines, stride): (&[f32], usize),
    [count, depth]: [usize; 2],
    (target, width): (&mut [f32], usize),
) {
    let side = S::f32s::LEN;
    for first in (0..count).step_by(side) {
        for at in (0..depth / side).map(|square| square * side) {
            let mut square = [S::f32s::splat(simd, 0.0); LANES];
            for (line, vector) in square[..side].iter_mut().enumerate() {
                *vector =
                    S::f32s::from_slice(simd, &lines[(first + line).min(count - 1) * stride + at..][..side]);
            }
            // Each round moves one bit of an element's line into its lane.
            for _ in 0..side.ilog2() {
                let before = square;
                for pair in 0..side / 2 {
                    (square[2 * pair], square[2 * pair + 1]) =
                        before[pair].interleave(before[pair + side / 2]);
                }
            }
            for (row, vector) in square[..side].iter().enumerate() {
                vector.store_slice(&mut target[(at + row) * width + first..][..side]);
            }
        }
    }
    for at in depth / side * side..depth {
        (0..count).for_each(|line| target[at * width + line] = lines[line * stride + at]);
    }
}
