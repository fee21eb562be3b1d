// Quantising to s4 or fp8, as a sweep whose measure is the largest magnitude.
//
// Magnitudes are compared by their bits, which puts NaN above infinity and so keeps it.

const IS_S4 = OUTPUT.data_type == S4;
const LARGEST_S4 = 7.0;
// 1.5 x 2^23. Adding it rounds a small float to a whole number, which the sum has in its low bits.
const ROUNDER = 12582912.0;

fn measure(piece: Piece) -> u32 {
    let sizes = max(piece.low & ~SIGN, piece.high & ~SIGN);
    return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
}

fn combine(left: u32, right: u32) -> u32 {
    return max(left, right);
}

fn conclude(magnitude: u32, seat: Seat, segment: u32, is_leader: bool) -> u32 {
    let largest = select(largest_value(encoding_of(OUTPUT.data_type)), LARGEST_S4, IS_S4);
    let scale = select(NOT_A_NUMBER.x, bitcast<u32>(bitcast<f32>(magnitude) / largest), magnitude < INFINITY.x);
    if is_leader {
        set_entry(OUTPUT_SCALES, seat.matrix, seat.row, segment, scale);
    }
    return scale;
}

// Four codes in the low bits of a word. A scale of zero or NaN gives zeros.
fn encode_four(values: vec4u, scale: u32) -> u32 {
    let multiples = bitcast<vec4f>(values) / bitcast<f32>(scale);
    var codes: vec4u;
    if IS_S4 {
        codes = bitcast<vec4u>(clamp(multiples, vec4f(-LARGEST_S4), vec4f(LARGEST_S4)) + ROUNDER) & vec4u(0xFu);
    } else {
        codes = round_to_codes(bitcast<vec4u>(multiples), encoding_of(OUTPUT.data_type));
    }
    let placed = codes << (LANES * OUTPUT.bits);
    return select(0u, placed.x | placed.y | placed.z | placed.w, scale > 0u && scale < INFINITY.x);
}

fn fetch_gains(span: Span) -> Piece {
    return Piece();
}

fn finish(span: Span, piece: Piece, scale: u32, no_gains: Piece) {
    let low = encode_four(piece.low, scale);
    let high = encode_four(piece.high, scale);
    let words = select(vec2u(low, high), vec2u(low | (high << 16u), 0u), IS_S4);
    // An s4 row of odd length owns all of its last byte.
    let count = span.count + select(0u, span.count % 2u, IS_S4);
    write_packed(OUTPUT, start_of(OUTPUT, span), count, vec4u(words, 0u, 0u));
}
