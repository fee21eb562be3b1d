// From integer sums to floats: times a scale for the row and one for the column, then as any GEMM.

fn finish_block(tile: Tile, corner: vec2u, product: Block) -> Block {
    let group = groups[tile.group];
    var row_scales = vec4f(1.0);
    var column_scales = vec4f(1.0);
    // The rows after the last ragged group have no K, and become zeros whatever their scales hold.
    if dispatch.has_a_side != 0u && group.k > 0u {
        let rows = min(corner.y + LANES, vec4u(group.m - 1u));
        let at = position_of(group.a_side, tile.batch, 0u, 0u) + rows * group.a_side.row_stride;
        row_scales = bitcast<vec4f>(read_a_side(at));
    }
    if dispatch.has_b_side != 0u && group.k > 0u {
        let columns = min(corner.x + LANES, vec4u(group.n - 1u));
        let at = position_of(group.b_side, tile.batch, 0u, 0u) + columns * group.b_side.column_stride;
        column_scales = bitcast<vec4f>(vec4u(b_side[at.x], b_side[at.y], b_side[at.z], b_side[at.w]));
    }
    let scaled = mat4x4f(
        vec4f(bitcast<vec4i>(product[0])) * (row_scales.x * column_scales),
        vec4f(bitcast<vec4i>(product[1])) * (row_scales.y * column_scales),
        vec4f(bitcast<vec4i>(product[2])) * (row_scales.z * column_scales),
        vec4f(bitcast<vec4i>(product[3])) * (row_scales.w * column_scales),
    );
    return scale_and_add_c(tile, corner, to_bits(scaled));
}
