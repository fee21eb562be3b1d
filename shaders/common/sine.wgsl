// Sines and cosines, four at a time, to about 2^-22 for angles up to 2^55. Larger ones give some point of the circle.
//
// WGSL's own are only good to 2^-11, and only within pi. The angle is reduced in integers, which no compiler
// may reassociate: its mantissa is multiplied by the bits of 1 / 2 pi that its exponent leaves after the point.

// The first 96 bits of 1 / 2 pi, the highest word first.
const TURNS_PER_RADIAN = vec3u(0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u);
// The exponent at which a mantissa counts 2^32 radians, so that the last 64 of those bits are wanted.
const TOP_EXPONENT = 182u;
// 2 pi / 2^32.
const RADIANS_PER_STEP = 1.4629180792671596e-9;

struct Turn {
    sines: vec4f,
    cosines: vec4f,
}

// The word `count` words above the lowest.
fn word_of_turns(count: vec4u) -> vec4u {
    let upper = select(vec4u(), vec4u(TURNS_PER_RADIAN.x), count == vec4u(2u));
    let lower = select(vec4u(TURNS_PER_RADIAN.z), vec4u(TURNS_PER_RADIAN.y), count == vec4u(1u));
    return select(upper, lower, count < vec4u(2u));
}

fn shift_down(high: vec4u, low: vec4u, count: vec4u) -> vec4u {
    return (low >> count) | ((high << vec4u(1u)) << (31u - count));
}

// What is left of angles after their whole turns, in steps of 2^-32 of a turn.
fn phases_of(angles: vec4u) -> vec4u {
    let exponents = (angles & INFINITY) >> vec4u(23u);
    let mantissas = (angles & vec4u(0x7FFFFFu)) | vec4u(0x800000u);
    let shift = TOP_EXPONENT - min(exponents, vec4u(TOP_EXPONENT));
    let middle = word_of_turns(shift / 32u + 1u);
    let steps = shift_down(word_of_turns(shift / 32u + 2u), middle, shift % 32u);
    // Twenty bits of a step, times twelve of the mantissa, fit a word.
    let fraction = shift_down(middle, word_of_turns(shift / 32u), shift % 32u) >> vec4u(12u);
    let from_high = ((mantissas >> vec4u(12u)) * fraction) >> vec4u(8u);
    let from_low = ((mantissas & vec4u(0xFFFu)) * fraction) >> vec4u(20u);
    let phases = mantissas * steps + from_high + from_low;
    return select(phases, vec4u() - phases, angles >= SIGN);
}

// Of angles as bits. One that is not finite gives NaN.
fn turn_of(angles: vec4u) -> Turn {
    let phases = phases_of(angles);
    let quarters = (phases + 0x20000000u) >> vec4u(30u);
    let x = vec4f(bitcast<vec4i>(phases - (quarters << vec4u(30u)))) * RADIANS_PER_STEP;
    // Taylor's series, whose next terms are under 2^-25 within an eighth of a turn.
    let y = x * x;
    let sines = x + x * y * (-1.0 / 6.0 + y * (1.0 / 120.0 + y * (-1.0 / 5040.0 + y * (1.0 / 362880.0))));
    let cosines = 1.0 + y * (-0.5 + y * (1.0 / 24.0 + y * (-1.0 / 720.0 + y * (1.0 / 40320.0))));

    let is_odd = quarters % 2u == vec4u(1u);
    let poison = select(vec4u(), NOT_A_NUMBER, (angles & INFINITY) == INFINITY);
    let sine_bits = bitcast<vec4u>(select(sines, cosines, is_odd)) ^ ((quarters << vec4u(30u)) & SIGN);
    let cosine_bits = bitcast<vec4u>(select(cosines, sines, is_odd)) ^ (((quarters + 1u) << vec4u(30u)) & SIGN);
    return Turn(bitcast<vec4f>(sine_bits | poison), bitcast<vec4f>(cosine_bits | poison));
}
