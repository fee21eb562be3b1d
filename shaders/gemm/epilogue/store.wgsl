// The epilogue of operations that finish each block alone.

fn epilogue(tile: Tile, thread: u32, products: Blocks) {
    var rest = products;
    for (var block = 0u; block < BLOCKS * BLOCKS; block++) {
        let corner = corner_of(tile, thread, block);
        store_block(tile, corner, finish_block(tile, corner, take(&rest)));
    }
}
