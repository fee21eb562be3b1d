// Packed weights, which `src/spec/weights/layout.rs` describes. A piece's codes are one field of a chunk's eight
// words, and lie in one group. A section is its first byte and the bytes of an entry, which are 0 if there is none.

fn entry_in(section: vec2u, row: u32, output: u32) -> u32 {
    if section.y == 0u {
        return 0u;
    }
    let byte = section.x + (row * BAND + output % BAND) * section.y;
    return extractBits(entry_at(WEIGHT_SCALES, 0u, output / BAND, byte / 4u), byte % 4u * 8u, section.y * 8u);
}

fn factor_in(section: vec2u, row: u32, output: u32) -> f32 {
    return select(bitcast<f32>(entry_in(section, row, output)), 1.0, section.y == 0u);
}

fn scale_in(section: vec2u, row: u32, output: u32) -> f32 {
    return bitcast<f32>(widen_scattered(vec4u(entry_in(section, row, output)), vec4u(), SCALE_TYPE).x);
}

// Integers are I32, and 4-bit codes that pick one of the levels are S4.
fn values_of(codes: vec4u) -> vec4f {
    var levels = LEVELS;
    switch CODE_TYPE {
        case I32: { return vec4f(codes); }
        case S4: { return vec4f(levels[codes.x], levels[codes.y], levels[codes.z], levels[codes.w]); }
        case E4M3: { return bitcast<vec4f>(widen_codes(codes, encoding_of(E4M3))); }
        default: { return bitcast<vec4f>(widen_scattered(codes, vec4u(), CODE_TYPE)); }
    }
}

fn decode_four(output: u32, columns: vec4u) -> vec4u {
    let group = columns.x / GROUP_SIZE;
    let first_bit = columns.x / PIECE * LINE_BITS;
    let word = position_at(INPUT, 0u, output, 0u) / 8u + first_bit / 16u * 4u + columns.x % PIECE / 2u;
    let words = vec2u(load(INPUT, word).x, load(INPUT, word + 1u).x).xxyy;
    let low = (words >> (columns % 2u * 16u + first_bit % 16u)) % (1u << LINE_BITS);
    let ranks = columns % 2u * (GROUP_SIZE / 2u) + columns % GROUP_SIZE / 2u;
    let high = (vec4u(entry_in(HIGH_ENTRIES, group, output)) >> (ranks * HIGH_BITS)) % (1u << HIGH_BITS);

    let scale = scale_in(SCALES, group, output) * factor_in(SCALE_FACTORS, columns.x / BLOCK, output);
    let offset = scale_in(ZEROS, group, output) * factor_in(OFFSET_FACTORS, columns.x / BLOCK, output);
    let point = f32(select(MIDDLE, entry_in(ZEROS, group, output), HAS_POINTS));
    let weights = (values_of((high << vec4u(LINE_BITS)) | low) - point) * scale + select(offset, 0.0, HAS_POINTS);
    return bitcast<vec4u>(weights * factor_in(ROW_FACTORS, 0u, output));
}

fn read_weights(span: Span) -> Piece {
    return Piece(decode_four(span.row, span.column + LANES), decode_four(span.row, span.column + 4u + LANES));
}
