// Times the row factors of packed weights, then as any GEMM.

fn finish_block(tile: Tile, corner: vec2u, product: Block) -> Block {
    let weighted = apply_row_factors(product, fetch_row_factors(tile, locate_factors(tile, corner.x)));
    return map_block(tile, corner, scale_and_add_c(tile, corner, weighted));
}
