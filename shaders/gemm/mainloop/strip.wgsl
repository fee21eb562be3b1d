// Multiplies a few rows of A with cooperative matrices, at the speed at which B can be read.
// The whole tile is one sheet.

fn multiply_tile(tile: Tile, thread: u32) -> Blocks {
    var sums: Sums;
    accumulate(&sums, tile, thread);
    stage(&sums, vec2u());
    let corner = seat_of(thread) * 4u;
    var blocks = Blocks();
    if corner.y < SHEET.y {
        blocks[0] = read_staged(corner);
    }
    return blocks;
}
