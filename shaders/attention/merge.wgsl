// Merges the parts of a tile in their order. Each thread takes a piece of a row at a time.

@group(0) @binding(PARTS) var<storage, read> parts: array<vec4f>;

fn run(number: u32, thread: u32) {
    let tile = locate_tile(number);
    let pieces = dispatch.tiling.size / PIECE;
    for (var at = thread; at < tile.rows * pieces; at += THREADS) {
        var whole = Weighted(vec4f(), vec4f(), NO_PEAK, 0.0);
        for (var part = 0u; part < dispatch.tiling.parts; part++) {
            let vectors = vectors_of(number * dispatch.tiling.parts + part, at / pieces, at % pieces);
            whole = merged(whole, Weighted(parts[vectors.x], parts[vectors.x + 1u], parts[vectors.y].x, parts[vectors.y].y));
        }
        finish_piece(tile, at / pieces, at % pieces, whole);
    }
}
