// s4 fills the panels as f16, which is exact.

// Eight of them, in an order of K that A and B share. A nibble with its sign bit flipped, set into
// the mantissa of 1024, is 1032 plus its value.
fn widen_nibbles(word: u32) -> vec4u {
    let pairs = ((vec4u(word) >> (LANES * 4u)) & vec4u(0x000F000Fu)) ^ vec4u(0x64086408u);
    let first_four = bitcast<vec2u>(bitcast<vec4h>(pairs.xy) - 1032.0);
    return vec4u(first_four, bitcast<vec2u>(bitcast<vec4h>(pairs.zw) - 1032.0));
}

fn stash_chunk(panel: Panel, place: vec2u, chunk: vec4u) {
    let slot = slot_of(panel, place);
    write_slot(slot, widen_nibbles(chunk.x));
    write_slot(slot + 1u, widen_nibbles(chunk.y));
    write_slot(slot + 2u, widen_nibbles(chunk.z));
    write_slot(slot + 3u, widen_nibbles(chunk.w));
}

fn mainloop(tile: Tile, thread: u32) -> Blocks {
    return multiply_tile(tile, thread);
}
