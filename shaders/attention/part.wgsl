// What every mainloop does alike: finding its part of the keys, making logits, and leaving its results.

// The first and the end of a workgroup's keys. All parts but the last have whole steps.
fn keys_of_part(tile: Tile, number: u32, step: u32) -> vec2u {
    let seen = seen_by_tile(tile);
    let share = divide_up(divide_up(seen.y - seen.x, dispatch.tiling.parts), step) * step;
    let begin = seen.x + number % dispatch.tiling.parts * share;
    return vec2u(begin, min(begin + share, seen.y));
}

// As f32 bits.
fn mask_at(tile: Tile, row: u32, head: u32, key: u32) -> u32 {
    return float_in(MASK, position_at(MASK, tile.matrix, row, head) + tile.sequence.first_key + key);
}

// Of products of queries and keys, and their terms of any mask.
fn logits_of(products: vec4f, terms: vec4u, are_seen: vec4<bool>) -> vec4f {
    var logits = products * dispatch.tiling.scale;
    if HAS_SOFTCAP {
        let cap = dispatch.tiling.softcap;
        let decay = weights_of(-2.0 * abs(logits / cap), vec4f());
        logits = sign(logits) * cap * (1.0 - decay) / (1.0 + decay);
    }
    if HAS_MASK {
        logits += bitcast<vec4f>(select(vec4u(), terms, are_seen));
    }
    return select(vec4f(NO_PEAK), logits, are_seen);
}

// Where there are parts, they are bound in the output's place.
fn write_vector(index: u32, vector: vec4f) {
    let elements = 128u / OUTPUT.bits;
    write_packed(OUTPUT, index * elements, elements, bitcast<vec4u>(vector));
}

// One past the tile's rows or a head's size is dropped.
fn leave_piece(tile: Tile, number: u32, row: u32, piece: u32, own: Weighted) {
    if row >= tile.rows || piece >= dispatch.tiling.size / PIECE {
        return;
    }
    if dispatch.tiling.parts == 1u {
        finish_piece(tile, row, piece, own);
        return;
    }
    let vectors = vectors_of(number, row, piece);
    write_vector(vectors.x, own.low);
    write_vector(vectors.x + 1u, own.high);
    if piece == 0u {
        write_vector(vectors.y, vec4f(own.peak, own.total, 0.0, 0.0));
    }
}
