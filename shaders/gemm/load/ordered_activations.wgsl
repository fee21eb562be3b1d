// An A whose columns come in their own order.

fn fetch_activations(tile: Tile, cursor: Cursor, step: u32, place: vec2u) -> vec4u {
    return fetch_chunk(PANEL_A, cursor, step, place);
}
