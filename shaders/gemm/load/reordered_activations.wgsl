// Activations that start anywhere, and follow the weights' order if there is one.

fn fetch_activations(tile: Tile, cursor: Cursor, step: u32, place: vec2u) -> vec4u {
    if !has_extra(EXTRA_WEIGHT_ORDER) {
        return fetch_chunk(PANEL_A, cursor, step, place);
    }
    let group = groups[tile.group];
    let start = position_of(group.a, matrix_of_a(tile), min(tile.row * TILE_M + place.x, group.m - 1u), 0u);
    return gather_inputs(start, inputs_at(tile, step * TILE_K + place.y));
}
