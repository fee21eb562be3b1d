// Fetches one step of A or B to registers, whatever its layout.
//
// A chunk is 16 bytes of a line: of a row of A or a column of B if the operand is K-major, and
// otherwise of one place along K. Consecutive threads take consecutive chunks, in a few rounds.
// A chunk's place is its row or column in the tile, and then its depth in the step.

const CHUNK_ELEMENTS = 128u / INPUT_BITS;
const ROUND_ELEMENTS = THREADS * CHUNK_ELEMENTS;

struct Panel {
    is_b: bool,
    is_k_major: bool,
    // The tile's rows of A, or its columns of B.
    extent: u32,
}

const PANEL_A = Panel(false, A_IS_K_MAJOR, TILE_M);
const PANEL_B = Panel(true, B_IS_K_MAJOR, TILE_N);

// Where a tile's part of an operand lies in its buffer. Positions and strides count elements.
struct Cursor {
    start: u32,
    line_stride: u32,
    // The matrix's last element. What lies past an edge is never used, so reads stop here.
    last: u32,
    // The lines that are passed over between the halves of a tile.
    gap: u32,
}

fn locate_a(tile: Tile) -> Cursor {
    let group = groups[tile.group];
    return Cursor(
        position_of(group.a, matrix_of_a(tile), tile.row * TILE_M, 0u),
        select(group.a.column_stride, group.a.row_stride, A_IS_K_MAJOR),
        position_of(group.a, matrix_of_a(tile), group.m - 1u, group.k - 1u),
        0u,
    );
}

fn locate_b(tile: Tile) -> Cursor {
    let group = groups[tile.group];
    return Cursor(
        position_of(group.b, matrix_of_b(tile), 0u, column_at(tile, TILE_N, 0u)),
        select(group.b.row_stride, group.b.column_stride, B_IS_K_MAJOR),
        position_of(group.b, matrix_of_b(tile), group.k - 1u, group.n - 1u),
        width_of_d(tile) - TILE_N / 2u,
    );
}

// Turns a place into its distance along a line and its line, or back.
fn along_lines(panel: Panel, place: vec2u) -> vec2u {
    return select(place, place.yx, panel.is_k_major);
}

fn place_of(panel: Panel, thread: u32, index: u32) -> vec2u {
    let line_chunks = along_lines(panel, vec2u(panel.extent, TILE_K)).x / CHUNK_ELEMENTS;
    let line = thread / line_chunks + index * (THREADS / line_chunks);
    return along_lines(panel, vec2u(thread % line_chunks * CHUNK_ELEMENTS, line));
}

// Nothing here looks at the bits, so nothing waits for them until they are stashed.
fn fetch_chunk(panel: Panel, cursor: Cursor, step: u32, place: vec2u) -> vec4u {
    let at = along_lines(panel, place + vec2u(0u, step * TILE_K));
    let line = at.y + select(0u, cursor.gap, HAS_HALVES && panel.is_b && place.x >= TILE_N / 2u);
    return read_chunk(panel.is_b, cursor.start + line * cursor.line_stride + at.x, cursor.last);
}

// Zeroes what lies past the `remaining` places along K, since it may be NaN or padding.
fn cut_at_k(panel: Panel, place: vec2u, remaining: u32, chunk: vec4u) -> vec4u {
    if panel.is_k_major {
        return chunk & first_bits((remaining - min(remaining, place.y)) * INPUT_BITS);
    }
    return select(vec4u(), chunk, place.y < remaining);
}
