// Times the row factors of packed weights, then as any GEMM.

fn finish_block(tile: Tile, corner: vec2u, product: Block) -> Block {
    var factors = vec4f(1.0);
    // The rows after the last ragged group have no K, and no weights.
    if groups[tile.group].k > 0u {
        factors = bitcast<vec4f>(read_entries(locate_factors(tile, corner.x).row_factors, 0u, 4u));
    }
    let sums = to_floats(product);
    let weighted = mat4x4f(sums[0] * factors, sums[1] * factors, sums[2] * factors, sums[3] * factors);
    return map_block(tile, corner, scale_and_add_c(tile, corner, to_bits(weighted)));
}
