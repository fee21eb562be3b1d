// Decodes 4-bit weights, four columns at a time. `WeightFormat` has the layout.
//
// A place is an index along K as the weights store it.

const CHUNK_CODES = 32u;
const ZERO_POINTS = 1u;
const OFFSETS = 2u;
const SYMMETRIC_POINTS = 0x08080808u;

@group(0) @binding(ROLE_WEIGHT_SCALES) var<storage, read> factor_words: array<u32>;

// Where four columns' factors lie, in words.
struct FactorCursor {
    scales: u32,
    zeros: u32,
    group_stride: u32,
}

// A weight is (code - point) * scale + offset.
struct Factors {
    points: vec4u,
    scales: vec4f,
    offsets: vec4f,
}

fn has_e2m1() -> bool {
    return dispatch.b.data_type == E2M1;
}

fn locate_factors(tile: Tile, first_column: u32) -> FactorCursor {
    let group = groups[tile.group];
    let quad = min(first_column, group.n - 1u) / 4u;
    let placement = group.extras[EXTRA_WEIGHT_SCALES];
    let row = position_of(placement, tile.batch, 0u, 0u) / 2u;
    let zeros = row + divide_up(group.n, 16u) * 8u + quad * select(1u, 2u, dispatch.zeros == OFFSETS);
    return FactorCursor(row + 2u * quad, zeros, placement.row_stride / 2u);
}

// The factors at a place as they are stored: two words of scales, then the points or the offsets.
fn fetch_factors(cursor: FactorCursor, place: u32) -> vec4u {
    let row = place / dispatch.group_size * cursor.group_stride;
    let at = cursor.scales + row;
    var stored = vec4u(factor_words[at], factor_words[at + 1u], SYMMETRIC_POINTS, 0u);
    if dispatch.zeros >= ZERO_POINTS {
        stored.z = factor_words[cursor.zeros + row];
    }
    if dispatch.zeros == OFFSETS {
        stored.w = factor_words[cursor.zeros + row + 1u];
    }
    return stored;
}

fn widen_factors(stored: vec4u, has_offsets: bool) -> Factors {
    let scales = bitcast<vec4f>(widen_pairs(stored.xy, INPUT_TYPE));
    if has_offsets {
        return Factors(vec4u(), scales, bitcast<vec4f>(widen_pairs(stored.zw, INPUT_TYPE)));
    }
    return Factors((vec4u(stored.z) >> (LANES * 8u)) & vec4u(0xFFu), scales, vec4f());
}

// A code set into a float in which it counts whole units is that float plus the code. So a mask and
// an exact subtraction do the work of a conversion, which is several times slower.
struct Decoder {
    mask: vec4u,
    // The float whose unit is the nibble's lowest bit.
    magic: vec4u,
    magic_and_points: vec4f,
    shift: u32,
    is_e2m1: bool,
}

// For the eight places from `place` on, which are one nibble in each half of a chunk's words.
fn decoder_at(place: u32, points: vec4u, is_e2m1: bool) -> Decoder {
    const TWO_TO_THE_23 = 0x4B000000u;
    // A mask and an OR are one instruction unless both take constants, so the compiler must not know them.
    let hidden_zero = dispatch.zeros >> 2u;
    let shift = place % CHUNK_CODES / 8u * 4u + hidden_zero;
    let magic = vec4u(TWO_TO_THE_23 - (shift << 23u));
    return Decoder(vec4u(0xFu << shift), magic, bitcast<vec4f>(magic + points * (1u << shift)), shift, is_e2m1);
}

// Code minus point, or the e2m1 value, at the even one of each word's two places.
fn decode_even(words: vec4u, decoder: Decoder) -> vec4f {
    if decoder.is_e2m1 {
        return bitcast<vec4f>(widen_codes(words >> vec4u(decoder.shift), encoding_of(E2M1)));
    }
    return bitcast<vec4f>((words & decoder.mask) | decoder.magic) - decoder.magic_and_points;
}

fn decode_odd(words: vec4u, decoder: Decoder) -> vec4f {
    return decode_even(words >> vec4u(16u), decoder);
}

fn apply_factors(codes: vec4f, by: Factors) -> vec4f {
    return fma(codes, by.scales, by.offsets);
}
