// Finding a tile, its rows and its keys. `backends/attention.rs` says what they are.

struct Tile {
    sequence: Sequence,
    // Its sequence's number, and the matrix that has its queries.
    number: u32,
    matrix: u32,
    key_head: u32,
    // Of its sequence's rows for that head. Those past the sequence's queries only get zeros.
    first_row: u32,
    rows: u32,
}

// One of a tile's rows.
struct Seat {
    head: u32,
    query: u32,
    // In the matrix of queries.
    row: u32,
    is_live: bool,
}

// Where sequences lie end to end. It leaves each enough blocks, with no sum over those before it.
fn first_block_of(number: u32) -> u32 {
    return sequence_at(number).first_query * dispatch.tiling.group / dispatch.tiling.tile_rows + number;
}

fn owner_of(block: u32) -> u32 {
    var owner = 0u;
    for (var stride = 1u << firstLeadingBit(dispatch.tiling.sequences | 1u); stride > 0u; stride /= 2u) {
        let later = min(owner + stride, dispatch.tiling.sequences);
        owner = select(owner, later, first_block_of(later) <= block);
    }
    return owner;
}

fn locate_tile(index: u32) -> Tile {
    let tiling = dispatch.tiling;
    // The last rows come first, since they may see the most keys.
    var block = tiling.blocks - 1u - index % tiling.blocks;
    let matrix = index / tiling.blocks / tiling.key_heads;
    var number = matrix;
    if tiling.query_list == ENDS {
        number = owner_of(block);
        block -= first_block_of(number);
    }
    let sequence = sequence_at(number);
    let is_packed = tiling.query_list == ENDS && number < tiling.sequences;
    let rows = select(tiling.tokens - sequence.first_query, sequence.queries, is_packed) * tiling.group;
    let first_row = min(block * tiling.tile_rows, rows);
    return Tile(sequence, number, matrix, index / tiling.blocks % tiling.key_heads, first_row, min(rows - first_row, tiling.tile_rows));
}

// For a tile that has rows. One past its last stands in for that.
fn seat_at(tile: Tile, row: u32) -> Seat {
    let group = dispatch.tiling.group;
    let place = tile.first_row + min(row, tile.rows - 1u);
    let query = place / group;
    return Seat(tile.key_head * group + place % group, query, tile.sequence.first_query + query, query < tile.sequence.queries);
}

// The first and the end of all that its rows see.
fn seen_by_tile(tile: Tile) -> vec2u {
    let first = seat_at(tile, 0u);
    let last = min(seat_at(tile, tile.rows).query, tile.sequence.queries - 1u);
    return select(vec2u(), vec2u(seen_by(tile.sequence, first.query).x, seen_by(tile.sequence, last).y), first.is_live);
}

// The matrix and the row of one of its sequence's keys. A page that does not exist gives another.
fn place_of_key(tile: Tile, key: u32) -> vec2u {
    let tiling = dispatch.tiling;
    if HAS_PAGES {
        let page = entry_at(PAGES, 0u, tile.number, key / tiling.page_size);
        return vec2u(min(page, max(tiling.pages, 1u) - 1u), key % tiling.page_size);
    }
    return vec2u(select(tile.number, 0u, tiling.key_list == ENDS), tile.sequence.first_key + key);
}

// One of the pieces of a head's row, given its matrix and its row.
fn piece_of(port: Port, place: vec2u, head: u32, piece: u32) -> Span {
    return Span(place.x, place.y, head * dispatch.placements[port.slot].w + piece * PIECE, PIECE);
}
