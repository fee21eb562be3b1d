// Takes the place of epilogue/store.wgsl. In a large tile, a thread has the ups of its own gates.

// A thread that has ups leaves them in these slots, for the one that has their gates.
fn leave_ups(slots: vec4u, ups: Block) {
    write_slot(slots.x, ups[0]);
    write_slot(slots.y, ups[1]);
    write_slot(slots.z, ups[2]);
    write_slot(slots.w, ups[3]);
}

fn take_ups(slots: vec4u) -> Block {
    return Block(read_slot(slots.x), read_slot(slots.y), read_slot(slots.z), read_slot(slots.w));
}

fn epilogue(tile: Tile, thread: u32, products: Blocks) {
    var rest = products;
    for (var block = 0u; block < BLOCKS * BLOCKS; block += BLOCKS) {
        let corner = corner_of(tile, thread, block);
        let own = finish_block(tile, corner, take(&rest));
        if BLOCKS == 2u {
            let ups = finish_block(tile, corner_of(tile, thread, block + 1u), take(&rest));
            store_block(tile, corner, gate_block(own, ups));
        } else {
            const HALF = SIDE / 2u;
            let seat = seat_of(thread);
            let slots = seat.y * HALF + seat.x % HALF + LANES * (THREADS / 2u);
            if seat.x >= HALF {
                leave_ups(slots, own);
            }
            workgroupBarrier();
            if seat.x < HALF {
                store_block(tile, corner, gate_block(own, take_ups(slots)));
            }
        }
    }
}
