// Finding the lines of a K-major B.

// Where four columns start in its buffer. Columns past the edge repeat the last.
fn lines_of(tile: Tile, first_column: u32) -> vec4u {
    let group = groups[tile.group];
    let columns = min(first_column + LANES, vec4u(group.n - 1u));
    return position_of(group.b, matrix_of_b(tile), 0u, 0u) + columns * group.b.column_stride;
}
