//! Products of f32 panels.

/// A matrix's elements, with its row and column strides.
pub type Panel<'a> = (&'a [f32], [isize; 2]);

/// Adds `a` `[m, k]` times `b` `[k, n]` to row-major `sums`, by the `gemm` crate.
///
/// # Safety
///
/// Each of the three must hold all its elements.
pub unsafe fn add_product(sums: &mut [f32], [m, n, k]: [usize; 3], a: Panel<'_>, b: Panel<'_>) {
    let ((a, [a_row, a_column]), (b, [b_row, b_column])) = (a, b);
    let (a, b) = ((m, n as isize, a.as_ptr(), a_row, a_column), (n, 1, b.as_ptr(), b_column, b_row));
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
