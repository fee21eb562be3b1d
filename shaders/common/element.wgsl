// Conversions between f32 and the 16-bit floats, four values at a time and all as bits.
//
// WGSL lets a compiler assume that no float is infinite or NaN, and leaves the rounding of
// `pack2x16float` open. So special values are told by their bits, and rounding is done by hand.

const SIGN = vec4u(0x80000000u);
const INFINITY = vec4u(0x7F800000u);
const NOT_A_NUMBER = vec4u(0x7FC00000u);

const F16_INFINITY = vec4u(0x7C00u);
const F16_NOT_A_NUMBER = vec4u(0x7E00u);
// As f32 bits: 2^-14, and the difference between the two exponents' biases.
const F16_LEAST_NORMAL = vec4u(0x38800000u);
const F16_REBIAS = vec4u(0x38000000u);
const F16_SUBNORMALS_PER_UNIT = 16777216.0;

fn is_nan(bits: vec4u) -> vec4<bool> {
    return (bits & ~SIGN) > INFINITY;
}

// Widens four values that lie two to a word.
fn widen_pairs(words: vec2u, data_type: u32) -> vec4u {
    if data_type == F16 {
        return bitcast<vec4u>(vec4f(unpack2x16float(words.x), unpack2x16float(words.y)));
    }
    return (words.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xFFFF0000u);
}

// Sets four 16-bit values two to a word.
fn pair_up(halves: vec4u) -> vec2u {
    return halves.xz | (halves.yw << vec2u(16u));
}

fn elements_per_word(data_type: u32) -> u32 {
    return select(2u, 1u, data_type == F32);
}

// Widens the elements at `positions`, given the word that holds each.
fn widen_scattered(words: vec4u, positions: vec4u, data_type: u32) -> vec4u {
    if data_type == F32 {
        return words;
    }
    let halves = (words >> (positions % 2u * 16u)) & vec4u(0xFFFFu);
    return widen_pairs(pair_up(halves), data_type);
}

// Drops the low `count` bits, rounding to nearest and ties to even.
fn round_off(bits: vec4u, count: u32) -> vec4u {
    let is_odd = (bits >> vec4u(count)) & vec4u(1u);
    return (bits + (1u << (count - 1u)) - 1u + is_odd) >> vec4u(count);
}

fn narrow_to_bf16(bits: vec4u) -> vec4u {
    return round_off(select(bits, NOT_A_NUMBER, is_nan(bits)), 16u);
}

fn narrow_to_f16(bits: vec4u) -> vec4u {
    let magnitude = bits & ~SIGN;
    let normal = min(round_off(magnitude - F16_REBIAS, 13u), F16_INFINITY);
    let tiny = bitcast<vec4f>(min(magnitude, F16_LEAST_NORMAL));
    let subnormal = vec4u(round(tiny * F16_SUBNORMALS_PER_UNIT));
    let rounded = select(normal, subnormal, magnitude < F16_LEAST_NORMAL);
    return select(rounded | ((bits & SIGN) >> vec4u(16u)), F16_NOT_A_NUMBER, is_nan(bits));
}
