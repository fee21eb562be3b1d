// Reads blocks of C or of D as f32, with any strides.

@group(0) @binding(ROLE_C) var<storage, read> c_words: array<u32>;

struct Source {
    placement: Placement,
    data_type: u32,
    is_d: bool,
}

fn read_source(source: Source, positions: vec4u) -> vec4u {
    if source.is_d {
        return read_d(positions);
    }
    let at = positions / elements_per_word(source.data_type);
    let words = vec4u(c_words[at.x], c_words[at.y], c_words[at.z], c_words[at.w]);
    return widen_scattered(words, positions, source.data_type);
}

// Where four columns of a row lie, in an operand of D's shape. Those past D's edge repeat the last, since
// what follows may be another view's.
fn positions_inside(placement: Placement, tile: Tile, first_column: u32, row: u32) -> vec4u {
    let last = vec2u(groups[tile.group].n, groups[tile.group].m) - 1u;
    let columns = min(first_column + LANES, vec4u(last.x)) * placement.column_stride;
    return position_of(placement, matrix_of_b(tile), min(row, last.y), 0u) + columns;
}

// A block outside D is zeros, and so are the rows that a low tile lacks.
fn read_scattered_block(source: Source, tile: Tile, corner: vec2u) -> Block {
    var block = Block();
    if all(corner < vec2u(groups[tile.group].n, groups[tile.group].m)) {
        for (var row = BLOCK_ROWS; row > 0u; row--) {
            let values = read_source(source, positions_inside(source.placement, tile, corner.x, corner.y + row - 1u));
            block = Block(values, block[0], block[1], block[2]);
        }
    }
    return block;
}
