// The softmax's first pass: stores exp(x - peak), and each row's peak and sum over the tile.
//
// Blocks are turned here, so that a vector holds one column of four rows. The SIDE threads that
// share those rows meet in `panels`: peaks in the first, sums in the second, each slot used once.

// The logits of one block, turned, with the columns past D's edge masked.
fn logits_of(tile: Tile, corner: vec2u, product: Block) -> Block {
    let columns = transposed(combine(tile, corner, product));
    let inside = corner.x + LANES < vec4u(groups[tile.group].n);
    return Block(
        select(MASKED, columns[0], inside.x),
        select(MASKED, columns[1], inside.y),
        select(MASKED, columns[2], inside.z),
        select(MASKED, columns[3], inside.w),
    );
}

// Stores one block's weights, and returns the sums of its rows.
fn store_weights(tile: Tile, corner: vec2u, logits: Block, peaks: vec4u) -> vec4f {
    let weights = mat4x4f(
        weigh(logits[0], peaks),
        weigh(logits[1], peaks),
        weigh(logits[2], peaks),
        weigh(logits[3], peaks),
    );
    store_block(tile, corner, transposed(to_bits(weights)));
    return (weights[0] + weights[1]) + (weights[2] + weights[3]);
}

fn epilogue(tile: Tile, thread: u32, products: Blocks) {
    let seat = seat_of(thread);
    var blocks = products;
    for (var first = 0u; first < BLOCKS * BLOCKS; first += BLOCKS) {
        let meeting = first / BLOCKS * THREADS + seat.y;

        var peaks = MASKED;
        for (var block = first; block < first + BLOCKS; block++) {
            let logits = logits_of(tile, corner_of(tile, thread, block), blocks[block]);
            peaks = raise_peaks(raise_peaks(peaks, logits[0]), logits[1]);
            peaks = raise_peaks(raise_peaks(peaks, logits[2]), logits[3]);
            blocks[block] = logits;
        }
        panels[meeting + seat.x * SIDE] = peaks;
        workgroupBarrier();
        for (var other = 0u; other < SIDE; other++) {
            peaks = raise_peaks(peaks, panels[meeting + other * SIDE]);
        }

        var sums = vec4f();
        for (var block = first; block < first + BLOCKS; block++) {
            sums += store_weights(tile, corner_of(tile, thread, block), blocks[block], peaks);
        }
        panels[PANEL_SLOTS + meeting + seat.x * SIDE] = bitcast<vec4u>(sums);
        workgroupBarrier();

        // The first four of the threads each finish one of the rows.
        let row = corner_of(tile, thread, first).y + seat.x;
        if seat.x < 4u && row < groups[tile.group].m {
            var total = 0.0;
            for (var other = 0u; other < SIDE; other++) {
                total += bitcast<f32>(panels[PANEL_SLOTS + meeting + other * SIDE][seat.x]);
            }
            partials[first_partial(tile, row) + tile.column] = Partial(peaks[seat.x], bitcast<u32>(total));
        }
    }
}
