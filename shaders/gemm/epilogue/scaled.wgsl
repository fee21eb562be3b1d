// From integer sums to floats: times a scale for the row and one for the column, then as any GEMM.

@group(0) @binding(ROLE_ROW_SCALES) var<storage, read> of_rows: array<f32>;
@group(0) @binding(ROLE_COLUMN_SCALES) var<storage, read> of_columns: array<f32>;

fn finish_block(tile: Tile, corner: vec2u, product: Block) -> Block {
    let group = groups[tile.group];
    var row_scales = vec4f(1.0);
    var column_scales = vec4f(1.0);
    // The rows after the last ragged group have no K, and become zeros whatever their scales hold.
    if has_extra(EXTRA_ROW_SCALES) && group.k > 0u {
        let scales = group.extras[EXTRA_ROW_SCALES];
        let rows = min(corner.y + LANES, vec4u(group.m - 1u));
        let at = position_of(scales, tile.batch, 0u, 0u) + rows * scales.row_stride;
        row_scales = vec4f(of_rows[at.x], of_rows[at.y], of_rows[at.z], of_rows[at.w]);
    }
    if has_extra(EXTRA_COLUMN_SCALES) && group.k > 0u {
        let scales = group.extras[EXTRA_COLUMN_SCALES];
        let columns = min(corner.x + LANES, vec4u(group.n - 1u));
        let at = position_of(scales, tile.batch, 0u, 0u) + columns * scales.column_stride;
        column_scales = vec4f(of_columns[at.x], of_columns[at.y], of_columns[at.z], of_columns[at.w]);
    }
    let scaled = mat4x4f(
        vec4f(bitcast<vec4i>(product[0])) * (row_scales.x * column_scales),
        vec4f(bitcast<vec4i>(product[1])) * (row_scales.y * column_scales),
        vec4f(bitcast<vec4i>(product[2])) * (row_scales.z * column_scales),
        vec4f(bitcast<vec4i>(product[3])) * (row_scales.w * column_scales),
    );
    return map_block(tile, corner, scale_and_add_c(tile, corner, to_bits(scaled)));
}
