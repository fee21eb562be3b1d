// Integer sums are stored as they are.

fn finish_block(tile: Tile, corner: vec2u, product: Block) -> Block {
    return product;
}
