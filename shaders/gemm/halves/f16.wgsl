// f16 fills the panels as it is.

fn stash_chunk(panel: Panel, place: vec2u, chunk: vec4u) {
    write_slot(slot_of(panel, place), chunk);
}

fn stash_weights(place: vec2u, even: vec4f, odd: vec4f) {
    stash_chunk(PANEL_B, place, round_to_slot(even, odd));
}

fn mainloop(tile: Tile, thread: u32) -> Blocks {
    return multiply_tile(tile, thread);
}
