// The column whose logit a logsumexp also writes, for each row.

@group(0) @binding(ROLE_PICKED_COLUMNS) var<storage, read> picked_columns: array<u32>;

fn picked_column(tile: Tile, row: u32) -> u32 {
    return picked_columns[position_of(groups[tile.group].extras[EXTRA_PICKED_COLUMNS], tile.batch, row, 0u)];
}
