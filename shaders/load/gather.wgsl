// Reads blocks of C or of D as f32, with any strides.

@group(0) @binding(4) var<storage, read> c_words: array<u32>;

struct Source {
    placement: Placement,
    data_type: u32,
    is_d: bool,
}

fn gather_row(source: Source, positions: vec4u) -> vec4u {
    if source.is_d {
        return read_d(positions);
    }
    let at = positions / elements_per_word(source.data_type);
    let words = vec4u(c_words[at.x], c_words[at.y], c_words[at.z], c_words[at.w]);
    return widen_scattered(words, positions, source.data_type);
}

// Nothing outside D's extents is read, since it may be another view's: a block that crosses D's edge
// repeats the elements at the edge, and one outside D is zeros.
fn gather_block(source: Source, tile: Tile, corner: vec2u) -> Block {
    let last = vec2u(groups[tile.group].n, groups[tile.group].m) - 1u;
    var block = Block();
    if all(corner <= last) {
        let columns = min(corner.x + LANES, vec4u(last.x)) * source.placement.column_stride;
        for (var row = corner.y; row < corner.y + 4u; row++) {
            let start = position_of(source.placement, tile.batch, min(row, last.y), 0u);
            block = Block(block[1], block[2], block[3], gather_row(source, start + columns));
        }
    }
    return block;
}
