// Streams a B of A's type. A chunk is one slice.

alias Columns = vec4u;
alias Chunks = Block;

fn locate_columns(tile: Tile, first_column: u32) -> vec4u {
    return lines_of(tile, first_column);
}

fn product_of(lines: vec4u, sums: Block) -> Block {
    return sums;
}

fn fetch_chunks(lines: vec4u, place: u32, k: u32) -> Chunks {
    return read_chunks((lines + place) / CHUNK_ELEMENTS);
}

// The first quad of each column, turned.
fn widen_columns(quads: Block) -> mat4x4f {
    return to_floats(transposed(Block(widen(quads[0]), widen(quads[1]), widen(quads[2]), widen(quads[3]))));
}

fn slice_of(chunks: Chunks, place: u32, mask: vec4u) -> Slice {
    let low = Block(chunks[0] & mask, chunks[1] & mask, chunks[2] & mask, chunks[3] & mask);
    let high = Block(low[0].zwzw, low[1].zwzw, low[2].zwzw, low[3].zwzw);
    return Slice(widen_columns(low), widen_columns(high), vec4f(1.0));
}
