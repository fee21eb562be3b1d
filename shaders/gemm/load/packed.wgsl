// Fetches a step of activations and packed weights. Each thread takes a STRETCH of one column of B.
//
// Past K it gets other finite weights, which meet only zeros.

const CHUNK_PLACES = 128u / LINE_BITS;

struct Loader {
    a: Cursor,
    // Where the thread's column of codes starts.
    line: u32,
    factors: FactorCursor,
    k: u32,
}

struct Fetched {
    a: array<vec4u, A_ROUNDS>,
    codes: array<vec4u, CODE_CHUNKS>,
    // For each SCALE_SPAN places.
    factors: array<StoredFactors, SPANS>,
}

fn place_in_b(thread: u32) -> vec2u {
    return vec2u(STRETCH * thread / TILE_K, STRETCH * thread % TILE_K);
}

fn start_loader(tile: Tile, thread: u32) -> Loader {
    let column = column_at(tile, TILE_N, place_in_b(thread).x);
    let line = lines_of(tile, column).x;
    return Loader(locate_a(tile), line, locate_factors(tile, column), groups[tile.group].k);
}

fn fetch_codes(fetched: ptr<function, Fetched>, loader: Loader, depth: u32, index: u32) {
    // The codes are read as elements of A's type.
    let position = chunks_at(vec4u(loader.line), min(depth + index * CHUNK_PLACES, loader.k - 1u)).x * CHUNK_ELEMENTS;
    (*fetched).codes[index] = read_chunk(true, position, position + CHUNK_ELEMENTS - 1u);
}

fn fetch_span(fetched: ptr<function, Fetched>, loader: Loader, depth: u32, index: u32) {
    (*fetched).factors[index] = fetch_factors(loader.factors, min(depth + index * SCALE_SPAN, loader.k - 1u));
}

fn fetch(tile: Tile, loader: Loader, step: u32, thread: u32) -> Fetched {
    let depth = step * TILE_K + place_in_b(thread).y;
    var fetched: Fetched;
    each_fetch_a(&fetched, tile, loader.a, step, thread);
    each_fetch_codes(&fetched, loader, depth);
    each_fetch_span(&fetched, loader, depth);
    return fetched;
}

fn cut_step(fetched: Fetched, remaining: u32, thread: u32) -> Fetched {
    var cut = fetched;
    each_cut_a(&cut, remaining, thread);
    return cut;
}

// The factors of the thread's own column in every lane, so far into its stretch.
fn own_factors(fetched: ptr<function, Fetched>, thread: u32, offset: u32) -> Factors {
    let four = widen_factors((*fetched).factors[offset / SCALE_SPAN]);
    let column = place_in_b(thread).x;
    return Factors(
        spread_lane(four.points, column),
        bitcast<vec4f>(spread_lane(bitcast<vec4u>(four.scales), column)),
        bitcast<vec4f>(spread_lane(bitcast<vec4u>(four.offsets), column)),
        spread_lane(four.high_bits, column),
    );
}
