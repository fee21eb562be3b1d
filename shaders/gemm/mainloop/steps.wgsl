// Goes along K. While the workgroup multiplies the step in `panels`, the next is on its way to registers.

fn stash_step(fetched: ptr<function, Fetched>, k: u32, step: u32, thread: u32) {
    let remaining = k - step * TILE_K;
    if remaining < TILE_K {
        *fetched = cut_step(*fetched, remaining, thread);
    }
    stash(*fetched, step, thread);
}

// On return every thread has finished with `panels`, so the epilogue may use them.
fn accumulate(sums: ptr<function, Sums>, tile: Tile, thread: u32) {
    if tile.k_begin >= tile.k_end {
        return;
    }
    let k = groups[tile.group].k;
    let loader = start_loader(tile, thread);
    var fetched = fetch(tile, loader, tile.k_begin, thread);
    for (var step = tile.k_begin; step < tile.k_end; step++) {
        stash_step(&fetched, k, step, thread);
        workgroupBarrier();
        // The branch keeps a compiler from moving the loads, which would hold up the stores or come too late.
        // Register tiles are short of registers, and would rather fetch the last step again.
        if !FETCHES_EARLY || step + 1u < tile.k_end {
            fetched = fetch(tile, loader, min(step + 1u, tile.k_end - 1u), thread);
        }
        multiply_panels(sums, thread);
        workgroupBarrier();
    }
}
