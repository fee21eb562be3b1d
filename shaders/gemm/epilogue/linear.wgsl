// alpha A B + beta C, and then the element-wise steps.

fn finish_block(tile: Tile, corner: vec2u, product: Block) -> Block {
    return map_block(tile, corner, scale_and_add_c(tile, corner, product));
}
