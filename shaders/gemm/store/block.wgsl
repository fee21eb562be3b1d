// Writes a block to D, in runs along whichever axis is contiguous.

// Whether a block's rows are whole runs: inside D, contiguous, and each at a multiple of four elements.
fn has_whole_runs(tile: Tile, corner: vec2u) -> bool {
    let group = groups[tile.group];
    let starts = position_of(group.d, tile.batch, corner.y, corner.x) | group.d.row_stride;
    let is_inside = all(corner + 4u <= vec2u(width_of_d(tile), group.m));
    return !IS_INTERLEAVED && is_inside && group.d.column_stride == 1u && starts % 4u == 0u;
}

fn rows_of_block(tile: Tile, corner: vec2u) -> vec4u {
    let d = groups[tile.group].d;
    return position_of(d, tile.batch, corner.y, corner.x) + LANES * d.row_stride;
}

// Only the part inside D is written. `corner` is a column and a row.
fn store_block(tile: Tile, corner: vec2u, block: Block) {
    if has_whole_runs(tile, corner) {
        let at = rows_of_block(tile, corner);
        store_whole_run(at.x, block[0]);
        store_whole_run(at.y, block[1]);
        store_whole_run(at.z, block[2]);
        store_whole_run(at.w, block[3]);
    } else {
        store_rows(tile, corner, block, groups[tile.group].m);
    }
}

// The same for any block, and only its rows before `end_row`.
fn store_rows(tile: Tile, in_product: vec2u, block: Block, end_row: u32) {
    // An interleaved gate has made one value of every two.
    const SHRINKAGE = vec2u(select(1u, 2u, IS_INTERLEAVED), 1u);
    let group = groups[tile.group];
    let corner = in_product / SHRINKAGE;
    let extents = vec2u(width_of_d(tile), end_row);
    if any(corner >= extents) {
        return;
    }
    var runs = block;
    var inside = min(extents - corner, 4u / SHRINKAGE);
    var stride = group.d.row_stride;
    if group.d.column_stride > 1u {
        runs = transposed(block);
        inside = inside.yx;
        stride = group.d.column_stride;
    }
    let start = position_of(group.d, tile.batch, corner.y, corner.x);
    for (var run = 0u; run < inside.y; run++) {
        store_run(start + run * stride, inside.x, runs[0]);
        // Moving the runs up keeps them in registers, as indexing them would not.
        runs = Block(runs[1], runs[2], runs[3], runs[3]);
    }
}
