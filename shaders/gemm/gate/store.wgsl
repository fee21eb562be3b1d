// Takes the place of epilogue/store.wgsl. In a large tile, a thread has the ups of its own gates.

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
