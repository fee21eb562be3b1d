// The last step, where gates and ups take turns. It leaves two values at the start of each row.

fn gate_neighbours(tile: Tile, corner: vec2u, values: Block) -> Block {
    let upper = gate_four(vec4u(values[0].xz, values[1].xz), vec4u(values[0].yw, values[1].yw));
    let lower = gate_four(vec4u(values[2].xz, values[3].xz), vec4u(values[2].yw, values[3].yw));
    return Block(upper, upper.zwzw, lower, lower.zwzw);
}
