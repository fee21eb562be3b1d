// Adds the bias, which has any float type and repeats by its strides.

@group(0) @binding(ROLE_BIAS) var<storage, read> bias_words: array<u32>;

fn add_bias_to_row(tile: Tile, first_column: u32, row: u32, values: vec4u) -> vec4u {
    let data_type = dispatch.extra_types[EXTRA_BIAS];
    let positions = positions_inside(groups[tile.group].extras[EXTRA_BIAS], tile, first_column, row);
    let at = positions / elements_per_word(data_type);
    let words = vec4u(bias_words[at.x], bias_words[at.y], bias_words[at.z], bias_words[at.w]);
    return bitcast<vec4u>(bitcast<vec4f>(values) + bitcast<vec4f>(widen_scattered(words, positions, data_type)));
}

fn add_bias(tile: Tile, corner: vec2u, values: Block) -> Block {
    var block = values;
    if tile.group != dispatch.tail_group && all(corner < vec2u(groups[tile.group].n, groups[tile.group].m)) {
        for (var row = corner.y; row < corner.y + 4u; row++) {
            block = Block(block[1], block[2], block[3], add_bias_to_row(tile, corner.x, row, block[0]));
        }
    }
    return block;
}
