// Decodes floats of 4, 8 or 16 bits. A decoder is the lowest bit of their field.

alias Decoder = vec4u;

fn decoder_at(place: u32, by: Factors) -> Decoder {
    return vec4u(field_of(place));
}

fn decode(words: vec4u, ranks: vec4u, decoder: Decoder) -> vec4f {
    if LINE_BITS == 16u {
        return bitcast<vec4f>(widen_scattered(words, vec4u(), CODE_TYPE));
    }
    return bitcast<vec4f>(widen_codes(words >> decoder, encoding_of(CODE_TYPE)));
}
