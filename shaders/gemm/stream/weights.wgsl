// Streams packed weights. A thread takes 32 places at a time, or the fewer that a chunk holds.
//
// Scales multiply sums and not weights, so an integer costs a mask and a subtraction.

struct Columns {
    lines: vec4u,
    factors: FactorCursor,
    // Fetched first, since at the end nothing would hide the wait for them.
    row_factors: vec4f,
}

struct Chunks {
    // Turned, so that a vector holds one word of each column.
    words: Block,
    // For the first span and the second, if there are two.
    early_factors: StoredFactors,
    late_factors: StoredFactors,
}

fn locate_columns(tile: Tile, first_column: u32) -> Columns {
    let factors = locate_factors(tile, first_column);
    return Columns(lines_of(tile, first_column), factors, fetch_row_factors(tile, factors));
}

fn product_of(columns: Columns, sums: Block) -> Block {
    return apply_row_factors(sums, columns.row_factors);
}

fn fetch_chunks(columns: Columns, place: u32, k: u32) -> Chunks {
    let words = transposed(read_chunks(chunks_at(columns.lines, place)));
    let early = fetch_factors(columns.factors, place);
    if SCALE_SPAN >= CHUNK_ELEMENTS {
        return Chunks(words, early, early);
    }
    return Chunks(words, early, fetch_factors(columns.factors, min(place + SCALE_SPAN, k - 1u)));
}

// Four places, from the word with this number and the next.
fn decode_words(first: vec4u, second: vec4u, number: u32, decoder: Decoder) -> mat4x4f {
    return mat4x4f(
        decode_even(first, vec4u(number), decoder),
        decode_odd(first, vec4u(number), decoder),
        decode_even(second, vec4u(number + 1u), decoder),
        decode_odd(second, vec4u(number + 1u), decoder),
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

fn factors_at(chunks: Chunks, place: u32) -> StoredFactors {
    let is_late = SCALE_SPAN < CHUNK_ELEMENTS && place % CHUNK_ELEMENTS >= SCALE_SPAN;
    let early = chunks.early_factors;
    let late = chunks.late_factors;
    // Both spans lie in one block.
    return StoredFactors(
        early.scale_factors,
        early.offset_factors,
        select(early.scales, late.scales, is_late),
        select(early.high_bits, late.high_bits, is_late),
        select(early.zeros, late.zeros, is_late),
    );
}

fn slice_of(chunks: Chunks, place: u32, mask: vec4u) -> Slice {
    let factors = widen_factors(factors_at(chunks, place));
    let decoder = decoder_at(place, factors);
    // A slice of f32 is half a field.
    let is_second_half = SLICE_ELEMENTS == 4u && place % 8u != 0u;
    let first = select(chunks.words[0], chunks.words[2], is_second_half);
    let second = select(chunks.words[1], chunks.words[3], is_second_half);
    let low = decode_words(first, second, select(0u, 2u, is_second_half), decoder);
    let high = decode_words(chunks.words[2], chunks.words[3], 2u, decoder);
    if !HAS_OFFSETS {
        return Slice(low, high, factors.scales);
    }
    // An offset may nearly cancel its scaled code, so they must meet before they are summed.
    return Slice(to_weights(low, factors), to_weights(high, factors), vec4f(1.0));
}
