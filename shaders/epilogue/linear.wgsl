// D = alpha A B + beta C. Integer sums are stored as they are.

fn epilogue(tile: Tile, thread: u32, products: Blocks) {
    for (var block = 0u; block < BLOCKS * BLOCKS; block++) {
        let corner = corner_of(tile, thread, block);
        var values = products[block];
        if OUTPUT_TYPE != I32 {
            values = combine(tile, corner, values);
        }
        store_block(tile, corner, values);
    }
}
