// Decodes integers, less their zero points.
//
// A code set into a float in which it counts whole units is that float plus the code. So a mask and
// an exact subtraction do the work of a conversion, which is several times slower.

struct Decoder {
    mask: vec4u,
    // The float whose unit is the field's lowest bit.
    magic: vec4u,
    magic_and_points: vec4f,
    shift: u32,
    high_bits: vec4u,
}

// For the eight places that hold `place`, which are one field in each half of a chunk's words.
fn decoder_at(place: u32, by: Factors) -> Decoder {
    const TWO_TO_THE_23 = 0x4B000000u;
    // A mask and an OR are one instruction unless both take constants, so the compiler must not know them.
    let shift = field_of(place) + dispatch.hidden_zero;
    let magic = vec4u(TWO_TO_THE_23 - (shift << 23u));
    return Decoder(
        vec4u(((1u << LINE_BITS) - 1u) << shift),
        magic,
        bitcast<vec4f>(magic + by.points * (1u << shift)),
        shift,
        by.high_bits >> vec4u(place % HIGH_GROUP / 8u * 4u * HIGH_BITS),
    );
}

// The low half of each word holds a code, which is number `ranks` among the eight.
fn decode(words: vec4u, ranks: vec4u, decoder: Decoder) -> vec4f {
    var bits = (words & decoder.mask) | decoder.magic;
    if HIGH_BITS > 0u {
        let high = decoder.high_bits >> ((ranks / 2u + ranks % 2u * HIGH_GROUP / 2u) * HIGH_BITS);
        bits |= (high & vec4u((1u << HIGH_BITS) - 1u)) << vec4u(decoder.shift + LINE_BITS);
    }
    return bitcast<vec4f>(bits) - decoder.magic_and_points;
}
