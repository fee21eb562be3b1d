// Fills the panels from an A and a B of one type.

struct Loader {
    a: Cursor,
    b: Cursor,
}

struct Fetched {
    a: array<vec4u, A_ROUNDS>,
    b: array<vec4u, B_ROUNDS>,
}

fn start_loader(tile: Tile, thread: u32) -> Loader {
    return Loader(locate_a(tile), locate_b(tile));
}

fn fetch_b(fetched: ptr<function, Fetched>, cursor: Cursor, step: u32, thread: u32, index: u32) {
    (*fetched).b[index] = fetch_chunk(PANEL_B, cursor, step, place_of(PANEL_B, thread, index));
}

fn fetch(tile: Tile, loader: Loader, step: u32, thread: u32) -> Fetched {
    var fetched: Fetched;
    each_fetch_a(&fetched, tile, loader.a, step, thread);
    each_fetch_b(&fetched, loader.b, step, thread);
    return fetched;
}

fn cut_b(fetched: ptr<function, Fetched>, remaining: u32, thread: u32, index: u32) {
    (*fetched).b[index] = cut_at_k(PANEL_B, place_of(PANEL_B, thread, index), remaining, (*fetched).b[index]);
}

fn cut_step(fetched: Fetched, remaining: u32, thread: u32) -> Fetched {
    var cut = fetched;
    each_cut_a(&cut, remaining, thread);
    each_cut_b(&cut, remaining, thread);
    return cut;
}

fn stash_b(fetched: ptr<function, Fetched>, thread: u32, index: u32) {
    stash_if_inside(PANEL_B, place_of(PANEL_B, thread, index), (*fetched).b[index]);
}

fn stash(fetched: Fetched, step: u32, thread: u32) {
    var chunks = fetched;
    each_stash_a(&chunks, thread);
    each_stash_b(&chunks, thread);
}
