// Copies a tile's new keys and values to the cache. Each thread takes a piece of both at a time.

fn run(number: u32, thread: u32) {
    let tile = locate_tile(number);
    let pieces = dispatch.tiling.size / PIECE;
    for (var at = thread; at < tile.rows * pieces; at += THREADS) {
        let seat = seat_at(tile, at / pieces);
        let own = seen_by(tile.sequence, seat.query);
        if !seat.is_live || own.x == own.y {
            continue;
        }
        // Another page cannot stand in for one that is written.
        if HAS_PAGES && entry_at(PAGES, 0u, tile.number, own.x / dispatch.tiling.page_size) >= dispatch.tiling.pages {
            continue;
        }
        let source = vec2u(tile.matrix, seat.row);
        let place = place_of_key(tile, own.x);
        let key = read_bits(KEYS, piece_of(KEYS, source, seat.head, at % pieces));
        let value = read_bits(VALUES, piece_of(VALUES, source, seat.head, at % pieces));
        write_bits(CACHED_KEYS, piece_of(CACHED_KEYS, place, seat.head, at % pieces), key);
        write_bits(CACHED_VALUES, piece_of(CACHED_VALUES, place, seat.head, at % pieces), value);
    }
}
