// Takes the place of stream/store.wgsl. The later half of the teams have the ups.

fn finish_rows(tile: Tile, corner: vec2u, product: Block, end_row: u32, team: u32, member: u32) {
    const HALF = TEAMS / 2u;
    // A team's first member hands nothing over while it sums, so its slots are free.
    let slots = team % HALF * TEAM_SIZE + LANES * THREADS;
    var own = Block();
    if member == 0u {
        own = finish_block(tile, corner, product);
        if team >= HALF {
            hand_over(slots, own);
        }
    }
    workgroupBarrier();
    if member == 0u && team < HALF {
        store_rows(tile, corner, rows_in_tile(gate_block(own, take_over(slots))), end_row);
    }
}
