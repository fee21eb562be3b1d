// D = alpha A B + beta C.

fn finish_block(tile: Tile, corner: vec2u, product: Block) -> Block {
    return scale_and_add_c(tile, corner, product);
}
