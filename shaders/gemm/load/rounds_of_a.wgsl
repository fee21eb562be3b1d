// A's part of a loader, whose `Fetched` has a chunk of A for each round.

fn fetch_a(fetched: ptr<function, Fetched>, tile: Tile, cursor: Cursor, step: u32, thread: u32, index: u32) {
    (*fetched).a[index] = fetch_activations(tile, cursor, step, place_of(PANEL_A, thread, index));
}

fn cut_a(fetched: ptr<function, Fetched>, remaining: u32, thread: u32, index: u32) {
    (*fetched).a[index] = cut_at_k(PANEL_A, place_of(PANEL_A, thread, index), remaining, (*fetched).a[index]);
}

// A small panel has fewer chunks than there are threads.
fn stash_if_inside(panel: Panel, place: vec2u, chunk: vec4u) {
    if panel.extent * TILE_K >= ROUND_ELEMENTS || all(place < vec2u(panel.extent, TILE_K)) {
        stash_chunk(panel, place, chunk);
    }
}

fn stash_a(fetched: ptr<function, Fetched>, thread: u32, index: u32) {
    stash_if_inside(PANEL_A, place_of(PANEL_A, thread, index), (*fetched).a[index]);
}
