// Decodes 4-bit codes that each pick a signed byte of LEVELS. A decoder is the lowest bit of their field.

alias Decoder = vec4u;

fn decoder_at(place: u32, by: Factors) -> Decoder {
    return vec4u(field_of(place));
}

fn decode(words: vec4u, ranks: vec4u, decoder: Decoder) -> vec4f {
    let codes = words >> decoder;
    let is_odd_word = (codes & vec4u(4u)) != vec4u();
    let low = select(LEVELS.xxxx, LEVELS.yyyy, is_odd_word);
    let high = select(LEVELS.zzzz, LEVELS.wwww, is_odd_word);
    let word = select(low, high, (codes & vec4u(8u)) != vec4u());
    return vec4f(bitcast<vec4i>(word << (24u - codes % 4u * 8u)) >> vec4u(24u));
}
