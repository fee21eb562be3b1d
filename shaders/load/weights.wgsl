// Decodes 4-bit weights, four columns at a time. `WeightFormat` has the layout.
//
// A place is an index along K as the weights store it.

const CHUNK_CODES = 32u;
const ZERO_POINTS = 1u;
const OFFSETS = 2u;
const SYMMETRIC_POINTS = 0x08080808u;

// Where four columns' factors lie in B's side, in words.
struct FactorCursor {
    scales: u32,
    zeros: u32,
    group_stride: u32,
}

// A weight is (code - point) * scale + offset.
struct Factors {
    points: vec4f,
    scales: vec4f,
    offsets: vec4f,
}

fn locate_factors(tile: Tile, first_column: u32) -> FactorCursor {
    let group = groups[tile.group];
    let quad = min(first_column, group.n - 1u) / 4u;
    let row = position_of(group.b_side, tile.batch, 0u, 0u) / 2u;
    let zeros = row + divide_up(group.n, 16u) * 8u + quad * select(1u, 2u, dispatch.zeros == OFFSETS);
    return FactorCursor(row + 2u * quad, zeros, group.b_side.row_stride / 2u);
}

// The factors at a place as they are stored: two words of scales, then the points or the offsets.
fn fetch_factors(cursor: FactorCursor, place: u32) -> vec4u {
    let row = place / dispatch.group_size * cursor.group_stride;
    var stored = vec4u(b_side[cursor.scales + row], b_side[cursor.scales + row + 1u], SYMMETRIC_POINTS, 0u);
    if dispatch.zeros >= ZERO_POINTS {
        stored.z = b_side[cursor.zeros + row];
    }
    if dispatch.zeros == OFFSETS {
        stored.w = b_side[cursor.zeros + row + 1u];
    }
    return stored;
}

fn widen_factors(stored: vec4u) -> Factors {
    let scales = bitcast<vec4f>(widen_pairs(stored.xy, INPUT_TYPE));
    if dispatch.zeros == OFFSETS {
        return Factors(vec4f(), scales, bitcast<vec4f>(widen_pairs(stored.zw, INPUT_TYPE)));
    }
    return Factors(vec4f((vec4u(stored.z) >> (LANES * 8u)) & vec4u(0xFFu)), scales, vec4f());
}

// Code minus point at four places, from nibbles 0 and 4 of two words of each column.
//
// A code set into a float in which it counts whole units is that float plus the code. So a mask and
// an exact subtraction do the work of a conversion, which is several times slower.
fn decode_codes(first: vec4u, second: vec4u, points: vec4f) -> mat4x4f {
    const LOW = vec4u(0x0000000Fu);
    const HIGH = vec4u(0x000F0000u);
    const TWO_TO_THE_23 = vec4u(0x4B000000u);
    const TWO_TO_THE_7 = vec4u(0x43000000u);
    let low_base = bitcast<vec4f>(TWO_TO_THE_23) + points;
    let high_base = bitcast<vec4f>(TWO_TO_THE_7) + points;
    return mat4x4f(
        bitcast<vec4f>((first & LOW) | TWO_TO_THE_23) - low_base,
        bitcast<vec4f>((first & HIGH) | TWO_TO_THE_7) - high_base,
        bitcast<vec4f>((second & LOW) | TWO_TO_THE_23) - low_base,
        bitcast<vec4f>((second & HIGH) | TWO_TO_THE_7) - high_base,
    );
}

fn apply_factors(codes: mat4x4f, by: Factors) -> mat4x4f {
    return mat4x4f(
        fma(codes[0], by.scales, by.offsets),
        fma(codes[1], by.scales, by.offsets),
        fma(codes[2], by.scales, by.offsets),
        fma(codes[3], by.scales, by.offsets),
    );
}
