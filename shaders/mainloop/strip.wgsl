// Multiplies a few rows of A with cooperative matrices, at the speed at which B can be read.
// The whole tile is one sheet.

fn run_tile(tile: Tile, thread: u32) {
    var sums: Sums;
    accumulate(&sums, tile, thread);
    stage(&sums, vec2u());
    let in_tile = vec2u(thread % (TILE_N / 4u), thread / (TILE_N / 4u)) * 4u;
    if in_tile.y < TILE_M {
        let corner = vec2u(tile.column, tile.row) * SHEET + in_tile;
        store_block(tile, corner, finish_block(tile, corner, read_staged(in_tile)));
    }
}
