// Each thread's share of a tile that is TILE wide and TILE_HEIGHT high.
//
// The threads form a grid, SIDE across. Laid over a square tile BLOCKS times along each axis, it
// gives each thread BLOCKS x BLOCKS blocks. A strip is as wide as the grid, and not as high.

// A thread's blocks in row-major order. A small tile uses only the first.
alias Blocks = array<Block, 4>;

const IS_STRIP = TILE_HEIGHT < TILE;
const SIDE = select(16u, TILE / 4u, IS_STRIP);
const BLOCKS = TILE / (4u * SIDE);

// A row that no D has, for the threads that lie below a strip.
const NO_ROW = 1u << 31u;

// A thread's column and row in the grid. In a square, each 32 threads zigzag over a patch of 8 by 4,
// so that neighbours read the same workgroup memory and the hardware serves them together.
fn seat_of(thread: u32) -> vec2u {
    if IS_STRIP {
        return vec2u(thread % SIDE, thread / SIDE);
    }
    let x = ((thread >> 1u) & 7u) | ((thread >> 2u) & 8u);
    let y = (thread & 1u) | ((thread >> 3u) & 2u) | ((thread >> 4u) & 12u);
    return vec2u(x, y);
}

// The column and row of the product at which the block at this place among a tile's blocks starts.
fn corner_at(tile: Tile, place: vec2u) -> vec2u {
    let corner = vec2u(column_at(tile, TILE, place.x * 4u), tile.row * TILE_HEIGHT + place.y * 4u);
    return vec2u(corner.x, select(corner.y, NO_ROW, IS_STRIP && place.y * 4u >= TILE_HEIGHT));
}

fn place_of_block(thread: u32, block: u32) -> vec2u {
    return vec2u(block % BLOCKS, block / BLOCKS) * SIDE + seat_of(thread);
}

fn corner_of(tile: Tile, thread: u32, block: u32) -> vec2u {
    return corner_at(tile, place_of_block(thread, block));
}

// Removes the first block. Moving the others up keeps them in registers, as indexing them would not.
fn take(blocks: ptr<function, Blocks>) -> Block {
    let old = *blocks;
    *blocks = Blocks(old[1], old[2], old[3], old[3]);
    return old[0];
}
