// Each product of a batch has its own matrices of A and B, and of what goes with them.

fn matrix_of_a(tile: Tile) -> u32 {
    return tile.batch;
}

fn matrix_of_b(tile: Tile) -> u32 {
    return tile.batch;
}

fn has_matrices(tile: Tile) -> bool {
    return true;
}
