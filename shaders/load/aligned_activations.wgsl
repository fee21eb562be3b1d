// Aligned activations are never reordered.

fn fetch_activations(tile: Tile, loader: Loader, step: u32) -> Block {
    return fetch_quads(loader, step);
}
