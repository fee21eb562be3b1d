// Multiplies activations that are rounded to int8 by 4-bit integers, with packed dot products.
//
// A run is the 32 places of a row or a column that share their factors. A thread has one block of sums. It adds up
// each run in integers, and then scales it.
//
// For each run of a step, `panels` holds every row's codes in two slots, and every column's chunk as it is stored. A byte
// of a row's first slot meets the low half of that byte of a chunk, and one of its second the high half. Then come two
// factors for each row and for each column.

const FETCHES_EARLY = false;
const RUN = 32u;
const RUNS = TILE_K / RUN;

const FIRST_CHUNK = 2u * RUNS * TILE_M;
const FIRST_ROW_FACTOR = FIRST_CHUNK + RUNS * TILE_N;
const FIRST_COLUMN_FACTOR = FIRST_ROW_FACTOR + 2u * RUNS * TILE_M / 4u;
const SLOTS = FIRST_COLUMN_FACTOR + 2u * RUNS * TILE_N / 4u;

alias Sums = Block;

// Neighbouring threads' lines are four apart, and get neighbouring slots.
fn slots_of_rows(run: u32, rows: vec4u) -> vec4u {
    return 2u * run * TILE_M + rows % 4u * (TILE_M / 4u) + rows / 4u;
}

fn slots_of_columns(run: u32, columns: vec4u) -> vec4u {
    return FIRST_CHUNK + run * TILE_N + columns % 4u * (TILE_N / 4u) + columns / 4u;
}

// Of four rows' scales, and of the sums of their codes.
fn slots_of_row_factors(run: u32, row: u32) -> vec2u {
    return FIRST_ROW_FACTOR + (2u * run + vec2u(0u, 1u)) * (TILE_M / 4u) + row / 4u;
}

// Of four columns' scales, and of their zero points or offsets.
fn slots_of_column_factors(run: u32, column: u32) -> vec2u {
    return FIRST_COLUMN_FACTOR + (2u * run + vec2u(0u, 1u)) * (TILE_N / 4u) + column / 4u;
}

// A run of four columns. A vector of `words` has one of each.
struct Columns {
    words: Block,
    scales: vec4f,
    points: vec4u,
    offsets: vec4f,
}

fn read_columns(run: u32, first: u32) -> Columns {
    let at = slots_of_columns(run, first + LANES);
    let factors = slots_of_column_factors(run, first);
    let zeros = read_slot(factors.y);
    return Columns(
        transposed(Block(read_slot(at.x), read_slot(at.y), read_slot(at.z), read_slot(at.w))),
        bitcast<vec4f>(read_slot(factors.x)),
        select(zeros, vec4u(), HAS_OFFSETS),
        bitcast<vec4f>(select(vec4u(), zeros, HAS_OFFSETS)),
    );
}

fn add_nibbles(sums: vec4u, codes: vec4u, words: Block, shift: vec4u) -> vec4u {
    const NIBBLES = vec4u(0x0F0F0F0Fu);
    var total = multiply_add(codes.x, (words[0] >> shift) & NIBBLES, sums);
    total = multiply_add(codes.y, (words[1] >> shift) & NIBBLES, total);
    total = multiply_add(codes.z, (words[2] >> shift) & NIBBLES, total);
    return multiply_add(codes.w, (words[3] >> shift) & NIBBLES, total);
}

// The zero points leave while the sums are still exact.
fn add_run(sums: vec4u, columns: Columns, slot: u32, scale: u32, sum_of_codes: u32) -> vec4u {
    let low = add_nibbles(columns.points * (0u - sum_of_codes), read_slot(slot), columns.words, vec4u(0u));
    let dots = vec4f(bitcast<vec4i>(add_nibbles(low, read_slot(slot + TILE_M), columns.words, vec4u(4u))));
    let weighted = fma(dots, columns.scales, columns.offsets * f32(bitcast<i32>(sum_of_codes)));
    return bitcast<vec4u>(fma(weighted, vec4f(bitcast<f32>(scale)), bitcast<vec4f>(sums)));
}

fn multiply_panels(sums: ptr<function, Sums>, thread: u32) {
    let corner = 4u * seat_of(thread);
    for (var run = 0u; run < RUNS; run++) {
        let columns = read_columns(run, corner.x);
        let rows = slots_of_rows(run, corner.y + LANES);
        let factors = slots_of_row_factors(run, corner.y);
        let scales = read_slot(factors.x);
        let sums_of_codes = read_slot(factors.y);
        *sums = Block(
            add_run((*sums)[0], columns, rows.x, scales.x, sums_of_codes.x),
            add_run((*sums)[1], columns, rows.y, scales.y, sums_of_codes.y),
            add_run((*sums)[2], columns, rows.z, scales.z, sums_of_codes.z),
            add_run((*sums)[3], columns, rows.w, scales.w, sums_of_codes.w),
        );
    }
}

fn mainloop(tile: Tile, thread: u32) -> Blocks {
    const_assert BLOCKS == 1u;
    var sums = Sums();
    accumulate(&sums, tile, thread);
    return Blocks(sums, Block(), Block(), Block());
}
