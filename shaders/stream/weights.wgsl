// Streams 4-bit weights. A chunk is four slices, each in two nibbles of every word.
//
// Scales multiply sums and not weights, so a weight costs a mask, a subtraction and half a shift.

struct Columns {
    lines: vec4u,
    factors: FactorCursor,
}

struct Chunks {
    // Turned, so that a vector holds one word of each column.
    words: Block,
    // For the first half and the second, which are alike unless SCALE_SPAN is less than a chunk.
    early_factors: vec4u,
    late_factors: vec4u,
}

fn locate_columns(tile: Tile, first_column: u32) -> Columns {
    return Columns(lines_of(tile, first_column), locate_factors(tile, first_column));
}

fn fetch_chunks(columns: Columns, place: u32, k: u32) -> Chunks {
    let words = transposed(read_chunks(columns.lines, place));
    let early = fetch_factors(columns.factors, place);
    if SCALE_SPAN == CHUNK_CODES {
        return Chunks(words, early, early);
    }
    return Chunks(words, early, fetch_factors(columns.factors, min(place + SCALE_SPAN, k - 1u)));
}

fn slice_of(chunks: Chunks, place: u32, k: u32) -> Slice {
    let is_late = SCALE_SPAN < CHUNK_CODES && place % CHUNK_CODES >= SCALE_SPAN;
    let factors = widen_factors(select(chunks.early_factors, chunks.late_factors, is_late));
    let shift = vec4u(place % CHUNK_CODES / SLICE_ELEMENTS * 4u);
    let low = decode_codes(chunks.words[0] >> shift, chunks.words[1] >> shift, factors.points);
    let high = decode_codes(chunks.words[2] >> shift, chunks.words[3] >> shift, factors.points);
    // An offset may nearly cancel its scaled code, so they must meet before they are summed.
    if dispatch.zeros == OFFSETS {
        return Slice(apply_factors(low, factors), apply_factors(high, factors), vec4f(1.0));
    }
    return Slice(low, high, factors.scales);
}
