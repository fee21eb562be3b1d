// Finishes and stores up to four rows of a team's columns, whose sums its first member has.

fn finish_rows(tile: Tile, corner: vec2u, product: Block, end_row: u32, team: u32, member: u32) {
    if member == 0u {
        store_rows(tile, corner, rows_in_tile(finish_block(tile, corner, product)), end_row);
    }
}
