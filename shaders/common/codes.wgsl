// Conversions between f32 and the narrow floats, four values at a time and all as bits.
//
// The type is a run-time value, so that one shader serves them all.

struct Encoding {
    bits: u32,
    mantissa_bits: u32,
    // The code of the largest finite value.
    largest: u32,
}

fn encoding_of(data_type: u32) -> Encoding {
    switch data_type {
        case E4M3: { return Encoding(8u, 3u, 0x7Eu); }
        case E5M2: { return Encoding(8u, 2u, 0x7Bu); }
        case E3M2: { return Encoding(6u, 2u, 0x1Fu); }
        case E2M3: { return Encoding(6u, 3u, 0x1Fu); }
        case E2M1: { return Encoding(4u, 1u, 0x7u); }
        default: { return Encoding(16u, 0u, 0u); }
    }
}

fn sign_bit(encoding: Encoding) -> u32 {
    return 1u << (encoding.bits - 1u);
}

// What turns the type's exponent into f32's, in the place of f32's.
fn rebias(encoding: Encoding) -> u32 {
    return (128u - (sign_bit(encoding) >> (encoding.mantissa_bits + 1u))) << 23u;
}

fn least_subnormal(encoding: Encoding) -> f32 {
    return bitcast<f32>(rebias(encoding) + ((1u - encoding.mantissa_bits) << 23u));
}

// Bits above the codes are ignored.
fn widen_codes(codes: vec4u, encoding: Encoding) -> vec4u {
    let size = codes & vec4u(sign_bit(encoding) - 1u);
    let normal = (size << vec4u(23u - encoding.mantissa_bits)) + rebias(encoding);
    let subnormal = bitcast<vec4u>(vec4f(size) * least_subnormal(encoding));
    let finite = select(normal, subnormal, size < vec4u(1u << encoding.mantissa_bits));
    // Past the largest value, a mantissa of 0 is infinity and any other is NaN, as in f32.
    let magnitude = select(finite, normal | INFINITY, size > vec4u(encoding.largest));
    return magnitude | ((codes << vec4u(32u - encoding.bits)) & SIGN);
}

fn largest_value(encoding: Encoding) -> f32 {
    return bitcast<f32>((encoding.largest << (23u - encoding.mantissa_bits)) + rebias(encoding));
}

// Rounds values that are not NaN to nearest and even, and saturates.
//
// Adding a float whose last place is the value's step rounds it, and leaves the count of steps in the low
// bits of the sum. Those of the float already hold the codes of the lower binades.
fn round_to_codes(bits: vec4u, encoding: Encoding) -> vec4u {
    let dropped = 23u - encoding.mantissa_bits;
    let least_normal = vec4u(rebias(encoding) + (1u << 23u));
    let magnitude = min(bits & ~SIGN, vec4u(bitcast<u32>(largest_value(encoding))));
    let binade = max(magnitude & INFINITY, least_normal);
    let magic = binade + (dropped << 23u) + ((binade - least_normal) >> vec4u(dropped));
    let size = bitcast<vec4u>(bitcast<vec4f>(magnitude) + bitcast<vec4f>(magic)) & vec4u(0xFFu);
    return size | ((bits & SIGN) >> vec4u(32u - encoding.bits));
}

// The same for any value. NaN gets the last positive code, whatever that means.
fn narrow_to_codes(bits: vec4u, encoding: Encoding) -> vec4u {
    return select(round_to_codes(bits, encoding), vec4u(sign_bit(encoding) - 1u), is_nan(bits));
}

// Scales of any type, from the low bits of `stored`.
fn widen_scales(stored: vec4u, scale_type: u32) -> vec4u {
    if scale_type == UE8M0 {
        const LEAST = vec4u(1u << 22u);
        let exponent = stored & vec4u(0xFFu);
        return select(max(exponent << vec4u(23u), LEAST), NOT_A_NUMBER, exponent == vec4u(0xFFu));
    }
    return select(stored, widen_codes(stored, encoding_of(E4M3)), scale_type == E4M3);
}

// The first byte of an element that starts on one. Those of 6 bits are at multiples of four, so
// their positions keep in the low bits how far a binding's start is from a whole three bytes.
fn byte_of(position: u32, bits: u32) -> u32 {
    return position / 4u * (bits / 2u) + position % 4u * select(bits, 8u, bits == 6u) / 8u;
}
