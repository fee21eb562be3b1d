// Streams 4-bit weights. A chunk is four slices, each in two nibbles of every word.
//
// Scales multiply sums and not weights, so a weight costs a mask and a subtraction.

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

fn is_plain() -> bool {
    return dispatch.zeros != OFFSETS && !has_e2m1();
}

fn decode_words(first: vec4u, second: vec4u, decoder: Decoder) -> mat4x4f {
    return mat4x4f(
        decode_even(first, decoder),
        decode_odd(first, decoder),
        decode_even(second, decoder),
        decode_odd(second, decoder),
    );
}

fn to_weights(codes: mat4x4f, by: Factors) -> mat4x4f {
    return mat4x4f(
        apply_factors(codes[0], by),
        apply_factors(codes[1], by),
        apply_factors(codes[2], by),
        apply_factors(codes[3], by),
    );
}

fn slice_of(chunks: Chunks, place: u32, mask: vec4u, is_usual: bool) -> Slice {
    let is_late = SCALE_SPAN < CHUNK_CODES && place % CHUNK_CODES >= SCALE_SPAN;
    let stored = select(chunks.early_factors, chunks.late_factors, is_late);
    let factors = widen_factors(stored, !is_usual && dispatch.zeros == OFFSETS);
    let decoder = decoder_at(place, factors.points, !is_usual && has_e2m1());
    let low = decode_words(chunks.words[0], chunks.words[1], decoder);
    let high = decode_words(chunks.words[2], chunks.words[3], decoder);
    if is_usual {
        return Slice(low, high, factors.scales);
    }
    // An offset may nearly cancel its scaled code, so they must meet before they are summed.
    return Slice(to_weights(low, factors), to_weights(high, factors), vec4f(1.0));
}
