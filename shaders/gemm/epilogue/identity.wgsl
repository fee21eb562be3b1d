// The element-wise steps of a product that has none.

fn map_block(tile: Tile, corner: vec2u, values: Block) -> Block {
    return values;
}
