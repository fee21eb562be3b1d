// Takes the place of add_c.wgsl for a product that cannot have a C, and so frees a binding.

fn scale_and_add_c(tile: Tile, corner: vec2u, product: Block) -> Block {
    return to_bits(to_floats(product) * groups[tile.group].alpha);
}
