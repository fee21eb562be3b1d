// Fills the panels with what load/packed.wgsl fetched, and decodes the weights on the way.

fn stash_eight(fetched: ptr<function, Fetched>, step: u32, thread: u32, index: u32) {
    let place = place_in_b(thread) + vec2u(0u, 8u * index);
    let codes = (*fetched).codes[8u * index / CHUNK_PLACES];
    stash_codes(place, step * TILE_K + place.y, codes, own_factors(fetched, thread, 8u * index));
}

fn stash(fetched: Fetched, step: u32, thread: u32) {
    var chunks = fetched;
    each_stash_a(&chunks, thread);
    each_stash_eight(&chunks, step, thread);
}
