// Writes a block to D, in runs along whichever axis is contiguous.

// Only the part inside D is written. `corner` is a column and a row.
fn store_block(tile: Tile, corner: vec2u, block: Block) {
    let group = groups[tile.group];
    let extents = vec2u(group.n, group.m);
    if any(corner >= extents) {
        return;
    }
    var runs = block;
    var inside = min(extents - corner, vec2u(4u));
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
