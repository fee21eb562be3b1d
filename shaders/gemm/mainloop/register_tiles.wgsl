// Multiplies one tile, with each thread's sums in registers: 8x8 of them, or 4x4 in a small tile.
//
// Nothing here indexes an array by a variable, which would send the sums to memory.

const FETCHES_EARLY = false;

struct Sums {
    top_left: Block,
    top_right: Block,
    bottom_left: Block,
    bottom_right: Block,
}

fn add_outer_product(sums: Block, a: vec4u, b: vec4u) -> Block {
    return Block(
        multiply_add(a.x, b, sums[0]),
        multiply_add(a.y, b, sums[1]),
        multiply_add(a.z, b, sums[2]),
        multiply_add(a.w, b, sums[3]),
    );
}

// Takes in one row of both panels. `slots` are the thread's first in B's and in A's.
fn multiply_row(sums: ptr<function, Sums>, slots: vec2u) {
    let top = read_slot(slots.y);
    let left = read_slot(slots.x);
    (*sums).top_left = add_outer_product((*sums).top_left, top, left);
    if BLOCKS == 2u {
        let bottom = read_slot(slots.y + SIDE);
        let right = read_slot(slots.x + SIDE);
        (*sums).top_right = add_outer_product((*sums).top_right, top, right);
        (*sums).bottom_left = add_outer_product((*sums).bottom_left, bottom, left);
        (*sums).bottom_right = add_outer_product((*sums).bottom_right, bottom, right);
    }
}

fn multiply_four_rows(sums: ptr<function, Sums>, seat: vec2u, first: u32) {
    let slots = vec2u(slot_of(PANEL_B, first, seat.x), slot_of(PANEL_A, first, seat.y));
    multiply_row(sums, slots);
    multiply_row(sums, slots + ROW_SLOTS);
    multiply_row(sums, slots + 2u * ROW_SLOTS);
    multiply_row(sums, slots + 3u * ROW_SLOTS);
}

// A GPU hides the reads of one row behind the products of another only within a turn.
fn multiply_panels(sums: ptr<function, Sums>, thread: u32) {
    let seat = seat_of(thread);
    for (var row = 0u; row < DEPTH; row += select(4u, 16u, UNROLLS)) {
        multiply_four_rows(sums, seat, row);
        if UNROLLS {
            multiply_four_rows(sums, seat, row + 4u);
            multiply_four_rows(sums, seat, row + 8u);
            multiply_four_rows(sums, seat, row + 12u);
        }
    }
}

fn mainloop(tile: Tile, thread: u32) -> Blocks {
    var sums = Sums();
    accumulate(&sums, tile, thread);
    return Blocks(sums.top_left, sums.top_right, sums.bottom_left, sums.bottom_right);
}
