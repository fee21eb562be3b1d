// Fills the panels from an A and a B of one type. The host unrolls the loops over rounds.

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

fn fetch(tile: Tile, loader: Loader, step: u32, thread: u32) -> Fetched {
    var fetched: Fetched;
    for (var index = 0u; index < A_ROUNDS; index++) {
        fetched.a[index] = fetch_chunk(OPERAND_A, loader.a, step, place_of(OPERAND_A, thread, index));
    }
    for (var index = 0u; index < B_ROUNDS; index++) {
        fetched.b[index] = fetch_chunk(OPERAND_B, loader.b, step, place_of(OPERAND_B, thread, index));
    }
    return fetched;
}

fn cut_step(fetched: Fetched, remaining: u32, thread: u32) -> Fetched {
    var cut: Fetched;
    for (var index = 0u; index < A_ROUNDS; index++) {
        cut.a[index] = cut_at_k(OPERAND_A, place_of(OPERAND_A, thread, index), remaining, fetched.a[index]);
    }
    for (var index = 0u; index < B_ROUNDS; index++) {
        cut.b[index] = cut_at_k(OPERAND_B, place_of(OPERAND_B, thread, index), remaining, fetched.b[index]);
    }
    return cut;
}

fn stash(fetched: Fetched, step: u32, thread: u32) {
    for (var index = 0u; index < A_ROUNDS; index++) {
        stash_if_inside(OPERAND_A, place_of(OPERAND_A, thread, index), fetched.a[index]);
    }
    for (var index = 0u; index < B_ROUNDS; index++) {
        stash_if_inside(OPERAND_B, place_of(OPERAND_B, thread, index), fetched.b[index]);
    }
}
