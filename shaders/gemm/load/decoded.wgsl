// Fills the panels from activations and packed weights, which arrive there as f32.
//
// Each thread takes eight places of one column of B, and as many of A: one chunk, or two of f32. Past K,
// B's panel holds other finite weights. They meet only zeros.

const_assert TILE_N * TILE_K == 8u * THREADS && A_ROUNDS <= 2u;

struct Loader {
    a: Cursor,
    // Where the thread's column of codes starts.
    line: u32,
    factors: FactorCursor,
    k: u32,
}

struct Fetched {
    activations: vec4u,
    more_activations: vec4u,
    codes: vec4u,
    factors: StoredFactors,
}

fn place_in_b(thread: u32) -> vec2u {
    return vec2u(8u * thread / TILE_K, 8u * thread % TILE_K);
}

fn start_loader(tile: Tile, thread: u32) -> Loader {
    let column = column_at(tile, TILE_N, place_in_b(thread).x);
    let line = lines_of(tile, column).x;
    return Loader(locate_a(tile), line, locate_factors(tile, column), groups[tile.group].k);
}

fn fetch(tile: Tile, loader: Loader, step: u32, thread: u32) -> Fetched {
    let depth = min(step * TILE_K + place_in_b(thread).y, loader.k - 1u);
    // The codes are read as elements of A's type.
    let position = chunks_at(vec4u(loader.line), depth).x * CHUNK_ELEMENTS;
    var fetched = Fetched(
        fetch_activations(tile, loader.a, step, place_of(PANEL_A, thread, 0u)),
        vec4u(),
        read_chunk(true, position, position + CHUNK_ELEMENTS - 1u),
        fetch_factors(loader.factors, depth),
    );
    if A_ROUNDS == 2u {
        fetched.more_activations = fetch_activations(tile, loader.a, step, place_of(PANEL_A, thread, 1u));
    }
    return fetched;
}

fn cut_step(fetched: Fetched, remaining: u32, thread: u32) -> Fetched {
    return Fetched(
        cut_at_k(PANEL_A, place_of(PANEL_A, thread, 0u), remaining, fetched.activations),
        cut_at_k(PANEL_A, place_of(PANEL_A, thread, 1u), remaining, fetched.more_activations),
        fetched.codes,
        fetched.factors,
    );
}

fn stash(fetched: Fetched, step: u32, thread: u32) {
    stash_chunk(PANEL_A, place_of(PANEL_A, thread, 0u), fetched.activations);
    if A_ROUNDS == 2u {
        stash_chunk(PANEL_A, place_of(PANEL_A, thread, 1u), fetched.more_activations);
    }

    let place = place_in_b(thread);
    let four = widen_factors(fetched.factors, dispatch.zeros == OFFSETS);
    let own = place.x % 4u;
    let factors =
        Factors(vec4u(four.points[own]), vec4f(four.scales[own]), vec4f(four.offsets[own]), vec4u(four.high_bits[own]));
    let decoder = decoder_at(step * TILE_K + place.y, factors);
    let even = bitcast<vec4u>(apply_factors(decode_even(fetched.codes, LANES, decoder), factors));
    let odd = bitcast<vec4u>(apply_factors(decode_odd(fetched.codes, LANES, decoder), factors));
    stash_cells(PANEL_B, place, 0u, vec4u(even.x, odd.x, even.y, odd.y));
    stash_cells(PANEL_B, place + vec2u(0u, 4u), 0u, vec4u(even.z, odd.z, even.w, odd.w));
}
