// Multiplies a square tile with cooperative matrices, and hands each thread its blocks.

// A sheet is the upper or the lower half of what the square of threads covers at once.
const_assert SHEET.x == 4u * SIDE && SHEET.y == 2u * SIDE;

// Every thread of the workgroup must call it.
fn hand_over(sums: ptr<function, Sums>, square: vec2u, thread: u32) -> Block {
    let corner = seat_of(thread) * 4u;
    stage(sums, square * vec2u(1u, 2u));
    var block = Block();
    if corner.y < SHEET.y {
        block = read_staged(corner);
    }
    workgroupBarrier();
    stage(sums, square * vec2u(1u, 2u) + vec2u(0u, 1u));
    if corner.y >= SHEET.y {
        block = read_staged(corner - vec2u(0u, SHEET.y));
    }
    workgroupBarrier();
    return block;
}

fn multiply_tile(tile: Tile, thread: u32) -> Blocks {
    var sums: Sums;
    accumulate(&sums, tile, thread);
    var blocks = Blocks();
    blocks[0] = hand_over(&sums, vec2u(0u, 0u), thread);
    if BLOCKS == 2u {
        blocks[1] = hand_over(&sums, vec2u(1u, 0u), thread);
        blocks[2] = hand_over(&sums, vec2u(0u, 1u), thread);
        blocks[3] = hand_over(&sums, vec2u(1u, 1u), thread);
    }
    return blocks;
}
