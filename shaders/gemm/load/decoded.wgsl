// Fills the panels from 16-bit activations and 4-bit weights, which arrive there as f32.
//
// Each thread takes eight places of one row of A, and the same of one column of B. Past K, B's
// panel holds other finite weights. They meet only zeros.

const_assert A_ROUNDS == 1u && B_ROUNDS == 1u;

struct Loader {
    a: Cursor,
    // Where the thread's column of codes starts.
    line: u32,
    factors: FactorCursor,
    k: u32,
}

struct Fetched {
    activations: vec4u,
    codes: vec4u,
    factors: vec4u,
}

fn start_loader(tile: Tile, thread: u32) -> Loader {
    let column = tile.column * TILE_N + place_of(PANEL_B, thread, 0u).x;
    let line = lines_of(tile, column).x;
    return Loader(locate_a(tile), line, locate_factors(tile, column), groups[tile.group].k);
}

fn fetch(tile: Tile, loader: Loader, step: u32, thread: u32) -> Fetched {
    let place = place_of(PANEL_A, thread, 0u);
    let depth = min(step * TILE_K + place.y, loader.k - 1u);
    // The codes are read as 16-bit elements, four to each.
    let position = (loader.line + depth - depth % CHUNK_CODES) / 4u;
    return Fetched(
        fetch_activations(tile, loader.a, step, place),
        read_chunk(true, position, position + CHUNK_ELEMENTS - 1u),
        fetch_factors(loader.factors, depth),
    );
}

fn cut_step(fetched: Fetched, remaining: u32, thread: u32) -> Fetched {
    let activations = cut_at_k(PANEL_A, place_of(PANEL_A, thread, 0u), remaining, fetched.activations);
    return Fetched(activations, fetched.codes, fetched.factors);
}

fn stash(fetched: Fetched, step: u32, thread: u32) {
    let place = place_of(PANEL_A, thread, 0u);
    stash_chunk(PANEL_A, place, fetched.activations);

    let four = widen_factors(fetched.factors, dispatch.zeros == OFFSETS);
    let own = place.x % 4u;
    let factors = Factors(vec4u(four.points[own]), vec4f(four.scales[own]), vec4f(four.offsets[own]));
    let decoder = decoder_at(step * TILE_K + place.y, factors.points, has_e2m1());
    let even = bitcast<vec4u>(apply_factors(decode_even(fetched.codes, decoder), factors));
    let odd = bitcast<vec4u>(apply_factors(decode_odd(fetched.codes, decoder), factors));
    stash_cells(PANEL_B, place, 0u, vec4u(even.x, odd.x, even.y, odd.y));
    stash_cells(PANEL_B, place, 4u, vec4u(even.z, odd.z, even.w, odd.w));
}
