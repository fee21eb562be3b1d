// Applies the activation.

fn activate(tile: Tile, corner: vec2u, values: Block) -> Block {
    return Block(activate_four(values[0]), activate_four(values[1]), activate_four(values[2]), activate_four(values[3]));
}
