// Fills the panels from 16-bit activations and 4-bit weights, which arrive there as f32.
//
// Past K, B's panel holds other finite weights. They meet only zeros.

// Four places lie in two words of a chunk. Those are read like a quad of 16-bit elements.
fn read_code_words(line: u32, place: u32) -> vec2u {
    let position = (line + place - place % CHUNK_CODES) / 4u + place % 8u;
    return read_quad(true, position, position + 3u).xy;
}

// For B: each column's first word, each column's second word, and the factors.
fn fetch(tile: Tile, loader: Loader, step: u32) -> Block {
    if !loader.is_b {
        return fetch_activations(tile, loader, step);
    }
    let place = min(step * TILE_K + loader.start_k, (groups[tile.group].k - 1u) & ~3u);
    let lines = lines_of(tile, loader.outer);
    let left = vec4u(read_code_words(lines.x, place), read_code_words(lines.y, place));
    let right = vec4u(read_code_words(lines.z, place), read_code_words(lines.w, place));
    let factors = fetch_factors(locate_factors(tile, loader.outer), place);
    return Block(vec4u(left.xz, right.xz), vec4u(left.yw, right.yw), factors, vec4u());
}

fn unpack(loader: Loader, step: u32, k: u32, fetched: Block) -> Block {
    if !loader.is_b {
        return widen_quads(loader, step, k, fetched);
    }
    let shift = vec4u((step * TILE_K + loader.start_k) % CHUNK_CODES / 8u * 4u);
    let factors = widen_factors(fetched[2]);
    return to_bits(apply_factors(decode_codes(fetched[0] >> shift, fetched[1] >> shift, factors.points), factors));
}
