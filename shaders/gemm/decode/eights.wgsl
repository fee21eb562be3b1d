// Decodes eight weights of any kind in f32, on their way to a panel. They lie so `deep` along K.

fn stash_codes(place: vec2u, deep: u32, codes: vec4u, factors: Factors) {
    let decoder = decoder_at(deep, factors);
    let even = apply_factors(decode_even(codes, LANES, decoder), factors);
    stash_weights(place, even, apply_factors(decode_odd(codes, LANES, decoder), factors));
}
