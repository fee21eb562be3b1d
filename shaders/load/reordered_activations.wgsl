// Activations that start anywhere, and follow the weights' order if there is one.

fn fetch_activations(tile: Tile, loader: Loader, step: u32) -> Block {
    if dispatch.has_a_side == 0u {
        return fetch_quads(loader, step);
    }
    let group = groups[tile.group];
    let rows = min(loader.outer + LANES, vec4u(group.m - 1u));
    let starts = position_of(group.a, tile.batch, 0u, 0u) + rows * group.a.row_stride;
    let inputs = inputs_at(tile, step * TILE_K + loader.start_k);
    return Block(
        gather_inputs(starts.x, inputs).xyxy,
        gather_inputs(starts.y, inputs).xyxy,
        gather_inputs(starts.z, inputs).xyxy,
        gather_inputs(starts.w, inputs).xyxy,
    );
}
