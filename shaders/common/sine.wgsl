// Sines and cosines, four at a time, to about 2^-22 for angles up to 2^24. Larger ones give some point of the circle.
//
// WGSL's own are only good to 2^-11, and only within pi. Whole turns come off in integers, which no compiler may
// reassociate: a turn is 2^32 steps, so a product that wraps around leaves the phase.

// 2^32 / 2 pi, and its whole and fractional parts.
const STEPS_PER_RADIAN = 683565275.5764316;
const WHOLE_STEPS = 683565275u;
const PART_STEP = 0.5764316;
const RADIANS_PER_STEP = 1.0 / STEPS_PER_RADIAN;
// Keeps both conversions to i32 in range.
const LARGEST_ANGLE = vec4f(0x1p30);

struct Turn {
    sines: vec4f,
    cosines: vec4f,
}

// What is left of angles after their whole turns, in steps.
fn phases_of(angles: vec4u) -> vec4u {
    let radians = clamp(bitcast<vec4f>(angles), -LARGEST_ANGLE, LARGEST_ANGLE);
    let whole = round(radians);
    let rest = vec4i(whole * PART_STEP + (radians - whole) * STEPS_PER_RADIAN);
    return bitcast<vec4u>(vec4i(whole)) * WHOLE_STEPS + bitcast<vec4u>(rest);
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
