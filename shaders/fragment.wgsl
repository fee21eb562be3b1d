// Each thread's share of a square tile.
//
// The threads form a square, SIDE by SIDE. Laid over the tile BLOCKS times along each axis, it
// gives each thread BLOCKS x BLOCKS blocks.

// A thread's blocks in row-major order. A small tile uses only the first.
alias Blocks = array<Block, 4>;

const SIDE = 16u;
const BLOCKS = TILE / (4u * SIDE);

// A thread's column and row in the square. Each 32 threads zigzag over a patch of 8 by 4, so that
// neighbours read the same workgroup memory and the hardware serves them together.
fn seat_of(thread: u32) -> vec2u {
    let x = ((thread >> 1u) & 7u) | ((thread >> 2u) & 8u);
    let y = (thread & 1u) | ((thread >> 3u) & 2u) | ((thread >> 4u) & 12u);
    return vec2u(x, y);
}

// The column and row in D at which a thread's block starts.
fn corner_of(tile: Tile, thread: u32, block: u32) -> vec2u {
    let square = vec2u(block % BLOCKS, block / BLOCKS);
    return vec2u(tile.column, tile.row) * TILE + (square * SIDE + seat_of(thread)) * 4u;
}

// Removes the first block. Moving the others up keeps them in registers, as indexing them would not.
fn take(blocks: ptr<function, Blocks>) -> Block {
    let old = *blocks;
    *blocks = Blocks(old[1], old[2], old[3], old[3]);
    return old[0];
}
