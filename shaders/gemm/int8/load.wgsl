// Fills the panels of int8/mainloop.wgsl. Each of the first threads rounds one run of A, a chunk in each round.

const LARGEST_CODE = 127.0;
const LEAST_NORMAL = 1.1754944e-38f;

// Eight elements of a row, as bits.
struct Eight {
    even: vec4u,
    odd: vec4u,
}

fn has_run(thread: u32) -> bool {
    return TILE_M * RUNS == THREADS || thread < TILE_M * RUNS;
}

fn place_in_a(thread: u32, index: u32) -> vec2u {
    return vec2u(thread / RUNS, thread % RUNS * RUN + index * CHUNK_ELEMENTS);
}

fn fetch_a(fetched: ptr<function, Fetched>, tile: Tile, cursor: Cursor, step: u32, thread: u32, index: u32) {
    if has_run(thread) {
        (*fetched).a[index] = fetch_chunk(PANEL_A, cursor, step, place_in_a(thread, index));
    }
}

fn cut_a(fetched: ptr<function, Fetched>, remaining: u32, thread: u32, index: u32) {
    (*fetched).a[index] = cut_at_k(PANEL_A, place_in_a(thread, index), remaining, (*fetched).a[index]);
}

fn eight_of(fetched: ptr<function, Fetched>, index: u32) -> Eight {
    const CHUNKS = 8u / CHUNK_ELEMENTS;
    let first = (*fetched).a[CHUNKS * index];
    let last = (*fetched).a[CHUNKS * index + CHUNKS - 1u];
    let early = widen(first);
    let late = widen(select(first.zwzw, last, CHUNKS == 2u));
    return Eight(vec4u(early.xz, late.xz), vec4u(early.yw, late.yw));
}

// Sizes order as their bits do, with NaN above infinity.
fn sizes_of(eight: Eight) -> vec4u {
    return max(eight.even & ~SIGN, eight.odd & ~SIGN);
}

// Adding a float whose last place is 1 rounds to even, and leaves the code in the low byte.
fn round_to_bytes(values: vec4u, inverse: f32) -> vec4u {
    const UNIT_ROUNDER = vec4f(12582912.0);
    return bitcast<vec4u>(fma(bitcast<vec4f>(values), vec4f(inverse), UNIT_ROUNDER)) & vec4u(0xFFu);
}

// A slot of codes, from the eights that meet the low byte and the high byte of a chunk's 16-bit words.
fn pack_codes(low: Eight, high: Eight, inverse: f32) -> vec4u {
    let even = round_to_bytes(low.even, inverse) | (round_to_bytes(high.even, inverse) << vec4u(8u));
    let odd = round_to_bytes(low.odd, inverse) | (round_to_bytes(high.odd, inverse) << vec4u(8u));
    return even | (odd << vec4u(16u));
}

fn stash_activations(fetched: ptr<function, Fetched>, row: u32, run: u32) {
    const ONES = 0x01010101u;
    let eights = array(eight_of(fetched, 0u), eight_of(fetched, 1u), eight_of(fetched, 2u), eight_of(fetched, 3u));
    let sizes = max(max(sizes_of(eights[0]), sizes_of(eights[1])), max(sizes_of(eights[2]), sizes_of(eights[3])));
    let largest = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    let scale = bitcast<f32>(largest) / LARGEST_CODE;
    let inverse = select(1.0 / scale, 0.0, scale < LEAST_NORMAL);
    let first = pack_codes(eights[0], eights[2], inverse);
    let second = pack_codes(eights[1], eights[3], inverse);
    let sums = multiply_add(ONES, second, multiply_add(ONES, first, vec4u()));

    let slot = slots_of_rows(run, vec4u(row)).x;
    write_slot(slot, first);
    write_slot(slot + TILE_M, second);
    let factors = slots_of_row_factors(run, row);
    panels[factors.x][row % 4u] = select(bitcast<u32>(scale), NOT_A_NUMBER.x, largest >= INFINITY.x);
    panels[factors.y][row % 4u] = sums.x + sums.y + sums.z + sums.w;
}

fn stash_run(fetched: ptr<function, Fetched>, thread: u32, index: u32) {
    let column = place_in_b(thread).x;
    let run = place_in_b(thread).y / RUN + index;
    write_slot(slots_of_columns(run, vec4u(column)).x, (*fetched).codes[index]);
    let own = own_factors(fetched, thread, index * RUN);
    let factors = slots_of_column_factors(run, column);
    panels[factors.x][column % 4u] = bitcast<u32>(own.scales.x);
    panels[factors.y][column % 4u] = select(own.points.x, bitcast<u32>(own.offsets.x), HAS_OFFSETS);
}

fn stash(fetched: Fetched, step: u32, thread: u32) {
    var chunks = fetched;
    if has_run(thread) {
        stash_activations(&chunks, thread / RUNS, thread % RUNS);
    }
    each_stash_run(&chunks, thread);
}
