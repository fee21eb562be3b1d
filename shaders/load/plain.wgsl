// Fills the panels from an A and a B of one type.

fn fetch(tile: Tile, loader: Loader, step: u32) -> Block {
    return fetch_quads(loader, step);
}

fn unpack(loader: Loader, step: u32, k: u32, fetched: Block) -> Block {
    return widen_quads(loader, step, k, fetched);
}
