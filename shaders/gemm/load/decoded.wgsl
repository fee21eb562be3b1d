// Fills the panels with what load/packed.wgsl fetched, and decodes the weights on the way.

fn stash_eight(fetched: ptr<function, Fetched>, step: u32, thread: u32, index: u32) {
    let place = place_in_b(thread) + vec2u(0u, 8u * index);
    let codes = (*fetched).codes[8u * index / CHUNK_PLACES];
    let factors = own_factors(fetched, thread, 8u * index);
    let decoder = decoder_at(step * TILE_K + place.y, factors);
    let even = apply_factors(decode_even(codes, LANES, decoder), factors);
    stash_weights(place, even, apply_factors(decode_odd(codes, LANES, decoder), factors));
}

fn stash(fetched: Fetched, step: u32, thread: u32) {
    var chunks = fetched;
    each_stash_a(&chunks, thread);
    each_stash_eight(&chunks, step, thread);
}
