// Each product of a batch is a token's slot, whose id names its matrix of B. The ids lie in C's place.

@group(0) @binding(ROLE_IDS) var<storage, read> ids: array<u32>;

fn matrix_of_a(tile: Tile) -> u32 {
    return tile.batch / dispatch.picks.sharers;
}

fn matrix_of_b(tile: Tile) -> u32 {
    let top = dispatch.picks.top;
    return ids[position_of(groups[tile.group].c, 0u, tile.batch / top, tile.batch % top)] - dispatch.picks.first;
}

fn has_matrices(tile: Tile) -> bool {
    return matrix_of_b(tile) < dispatch.picks.count;
}
