// What every softmax epilogue does: complete the logits, and reduce their rows over the tile.
//
// The work goes by bands, each of which a strategy's `finish_band` takes on. The SIDE threads that
// share a band's rows meet in `panels`: first for peaks and then for sums, each slot used once.

// A thread's part of four rows. Its blocks are turned, so that a vector holds one column.
struct Band {
    blocks: array<Block, BLOCKS>,
    // The first block's column and row in D.
    corner: vec2u,
    // The first of the slots where the threads meet, and this thread's place among them.
    meeting: u32,
    member: u32,
}

// The columns from one of a band's blocks to the next.
const BLOCK_SPACING = 4u * SIDE;

// The slots from one member of a band to the next.
const MEMBER_SPACING = THREADS / SIDE;

// Where the slots for sums start.
const SUM_SLOTS = BLOCKS * THREADS;

// How many columns each of four rows sees.
fn visible_columns(group: Group, first_row: u32) -> vec4u {
    if dispatch.order.causal == 0u {
        return vec4u(group.n);
    }
    let rows_below = group.m - min(first_row + LANES + 1u, vec4u(group.m));
    return group.n - min(rows_below, vec4u(group.n));
}

// The logits of one block, turned, with what lies past D's edge or the causal diagonal masked.
fn complete_logits(tile: Tile, corner: vec2u, product: Block) -> Block {
    let columns = transposed(scale_and_add_c(tile, corner, product));
    let visible = visible_columns(groups[tile.group], corner.y);
    // The first row sees the fewest.
    if corner.x + 4u <= visible.x {
        return columns;
    }
    return Block(
        select(MASKED, columns[0], vec4u(corner.x) < visible),
        select(MASKED, columns[1], vec4u(corner.x + 1u) < visible),
        select(MASKED, columns[2], vec4u(corner.x + 2u) < visible),
        select(MASKED, columns[3], vec4u(corner.x + 3u) < visible),
    );
}

fn make_relative(band: ptr<function, Band>, peaks: vec4u) {
    for (var block = 0u; block < BLOCKS; block++) {
        let logits = (*band).blocks[block];
        (*band).blocks[block] = Block(
            relative(logits[0], peaks),
            relative(logits[1], peaks),
            relative(logits[2], peaks),
            relative(logits[3], peaks),
        );
    }
}

// Returns four rows' peaks over the tile, and leaves the logits relative to them and `sum_rows` ready.
// Every thread of the workgroup must call it.
fn reduce_rows(band: ptr<function, Band>) -> vec4u {
    let meeting = (*band).meeting;
    let own = meeting + (*band).member * MEMBER_SPACING;
    var ranks = vec4u();
    for (var block = 0u; block < BLOCKS; block++) {
        let logits = (*band).blocks[block];
        ranks = max(max(ranks, rank_of(logits[0])), rank_of(logits[1]));
        ranks = max(max(ranks, rank_of(logits[2])), rank_of(logits[3]));
    }
    write_slot(own, ranks);
    workgroupBarrier();
    for (var other = 0u; other < SIDE; other++) {
        ranks = max(ranks, read_slot(meeting + other * MEMBER_SPACING));
    }
    let peaks = peak_of(ranks);

    make_relative(band, peaks);
    var sums = vec4f();
    for (var block = 0u; block < BLOCKS; block++) {
        let values = (*band).blocks[block];
        sums += (weight_of(values[0]) + weight_of(values[1])) + (weight_of(values[2]) + weight_of(values[3]));
    }
    write_slot(SUM_SLOTS + own, bitcast<vec4u>(sums));
    workgroupBarrier();
    return peaks;
}

// Four rows' sums over the tile.
fn sum_rows(band: Band) -> vec4f {
    var sums = vec4f();
    for (var other = 0u; other < SIDE; other++) {
        sums += bitcast<vec4f>(read_slot(SUM_SLOTS + band.meeting + other * MEMBER_SPACING));
    }
    return sums;
}

// The first four of the threads each write one row's partial.
fn store_partials(tile: Tile, band: Band, peaks: vec4u) {
    let row = band.corner.y + band.member;
    if band.member < 4u && row < groups[tile.group].m {
        let partial = Partial(peaks[band.member], bitcast<u32>(sum_rows(band)[band.member]));
        partials[first_partial(tile, row) + tile.column] = partial;
    }
}

// Adjusts and stores logits that are relative to their peaks.
fn store_band(tile: Tile, band: Band, adjustments: vec4u) {
    var columns = band.blocks[0];
    for (var block = 0u; block < BLOCKS; block++) {
        let corner = band.corner + vec2u(block * BLOCK_SPACING, 0u);
        store_block(tile, corner, transposed(adjusted_columns(columns, adjustments)));
        columns = band.blocks[BLOCKS - 1u];
    }
}

fn epilogue(tile: Tile, thread: u32, products: Blocks) {
    let seat = seat_of(thread);
    var rest = products;
    for (var index = 0u; index < BLOCKS; index++) {
        let corner = corner_of(tile, thread, index * BLOCKS);
        var band = Band(array<Block, BLOCKS>(), corner, index * THREADS + seat.y, seat.x);
        for (var block = 0u; block < BLOCKS; block++) {
            let logits = complete_logits(tile, corner + vec2u(block * BLOCK_SPACING, 0u), take(&rest));
            band.blocks[0] = band.blocks[BLOCKS - 1u];
            band.blocks[BLOCKS - 1u] = logits;
        }
        finish_band(tile, &band);
    }
}
