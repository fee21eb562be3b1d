// Writes a row's logsumexp, and NaN for a picked column that no tile holds.

fn finish_row(tile: Tile, row: u32, whole: Partial, member: u32, team_size: u32) {
    if member != 0u {
        return;
    }
    let group = groups[tile.group];
    let peak = vec4u(whole.peak);
    let finite = bitcast<vec4u>(bitcast<vec4f>(peak) + log(max(bitcast<f32>(whole.value), 1.0)));
    let result = select(select(finite, MASKED, peak == MASKED), NOT_A_NUMBER, peak == INFINITY);
    store_run(position_of(group.d, tile.batch, row, 0u), 1u, result);
    if has_extra(EXTRA_PICKED_COLUMNS) && picked_column(tile, row) >= group.n {
        store_run(position_of(group.d, tile.batch, row, 1u), 1u, NOT_A_NUMBER);
    }
}
