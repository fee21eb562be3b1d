// Multiplies one tile, with each thread's sums in registers: 8x8 of them, or 4x4 in a small tile.
//
// While the workgroup multiplies the step in `panels`, the next is on its way to registers.
// Nothing here indexes an array by a variable, which would send the sums to memory.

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
    let top = panels[slots.y];
    let left = panels[slots.x];
    (*sums).top_left = add_outer_product((*sums).top_left, top, left);
    if BLOCKS == 2u {
        let bottom = panels[slots.y + SIDE];
        let right = panels[slots.x + SIDE];
        (*sums).top_right = add_outer_product((*sums).top_right, top, right);
        (*sums).bottom_left = add_outer_product((*sums).bottom_left, bottom, left);
        (*sums).bottom_right = add_outer_product((*sums).bottom_right, bottom, right);
    }
}

fn multiply_panels(sums: ptr<function, Sums>, seat: vec2u) {
    for (var layer = 0u; layer < DEPTH / 4u; layer++) {
        let slots = vec2u(PANEL_SLOTS + slot_of(layer, seat.x), slot_of(layer, seat.y));
        multiply_row(sums, slots);
        multiply_row(sums, slots + ROW_SLOTS);
        multiply_row(sums, slots + 2u * ROW_SLOTS);
        multiply_row(sums, slots + 3u * ROW_SLOTS);
    }
}

// On return every thread has finished with `panels`, so the epilogue may use them.
fn mainloop(tile: Tile, thread: u32) -> Blocks {
    let k = groups[tile.group].k;
    let loader = start_loader(tile, thread);
    let seat = seat_of(thread);
    var sums = Sums();
    var fetched = Block();
    // Each turn fetches one step and multiplies the one before.
    for (var step = tile.k_begin; ; step++) {
        if step < tile.k_end {
            fetched = fetch(tile, loader, step);
        }
        if step > tile.k_begin {
            multiply_panels(&sums, seat);
        }
        workgroupBarrier();
        if step == tile.k_end {
            break;
        }
        stash(loader, unpack(loader, step, k, fetched));
        workgroupBarrier();
    }
    return Blocks(sums.top_left, sums.top_right, sums.bottom_left, sums.bottom_right);
}
