// Multiplies a few rows of A by a K-major B, at the speed at which B can be read.
//
// A team of threads takes four columns and deals out their 16-byte chunks along K. While a thread
// multiplies one chunk of each column, the next four are on their way. B goes straight to
// registers, and A comes through the cache. At the end the team adds up its sums in a fixed tree.
//
// Every index of an array is a constant once the `each_` functions are inlined. Any other would send the sums to memory.

const TEAMS = TILE_N / 4u;
const TEAM_SIZE = THREADS / TEAMS;
const CHUNK_ELEMENTS = TILE_K / TEAM_SIZE;
// A slice is the part of a chunk that meets 16 bytes of a row of A.
const SLICE_ELEMENTS = 128u / INPUT_BITS;
// Eight neighbours read one cache line of B. The next eight are of another team, and share their A.
const NEIGHBOURS = 8u;

// One vector for each place along K, with a lane for each column. f32 has no `high` half.
struct Slice {
    low: mat4x4f,
    high: mat4x4f,
    // What the slice's sums are multiplied by.
    scales: vec4f,
}

// The tile's rows of A. Positions count elements.
struct Rows {
    start: u32,
    stride: u32,
    count: u32,
}

alias Sums = array<Block, 4>;

// What a turn needs of A.
struct Fetched {
    words: array<vec4u, SLICES_IN_A_TURN * TILE_M>,
}

// THREADS slots for each row of a block.
var<workgroup> handed_over: array<vec4u, BLOCK_ROWS * THREADS>;

fn add_products(sums: vec4f, b: mat4x4f, a_bits: vec4u) -> vec4f {
    let a = bitcast<vec4f>(a_bits);
    return fma(b[3], a.wwww, fma(b[2], a.zzzz, fma(b[1], a.yyyy, fma(b[0], a.xxxx, sums))));
}

fn add_words(sums: vec4u, slice: Slice, words: vec4u) -> vec4u {
    var products = add_products(vec4f(), slice.low, widen(words));
    if INPUT_TYPE != F32 {
        products = add_products(products, slice.high, widen(words.zwzw));
    }
    return bitcast<vec4u>(fma(products, slice.scales, bitcast<vec4f>(sums)));
}

// Rows past the last repeat it. With a branch around a read, a compiler would wait for it there.
fn fetch_row(a: ptr<function, Fetched>, rows: Rows, inputs: Inputs, slice: u32, row: u32) {
    (*a).words[slice * TILE_M + row] = read_inputs(rows.start + min(row, rows.count - 1u) * rows.stride, inputs);
}

fn fetch_slice(a: ptr<function, Fetched>, tile: Tile, rows: Rows, first: u32, index: u32) {
    each_fetch_row(a, rows, locate_inputs(tile, first + index * SLICE_ELEMENTS, ~vec4u()), index);
}

// In a low tile, branches would cost more than the rows that they skip.
fn add_row(sums: ptr<function, Sums>, a: ptr<function, Fetched>, weights: Slice, rows: Rows, slice: u32, row: u32) {
    if TILE_M <= 4u || row < rows.count {
        (*sums)[row / 4u][row % 4u] = add_words((*sums)[row / 4u][row % 4u], weights, (*a).words[slice * TILE_M + row]);
    }
}

fn add_slice(sums: ptr<function, Sums>, a: ptr<function, Fetched>, chunks: Chunks, rows: Rows, first: u32, index: u32) {
    each_add_row(sums, a, slice_of(chunks, first + index * SLICE_ELEMENTS, ~vec4u()), rows, index);
}

// A thread's last chunks, in which K may end.
fn add_last_chunks(sums: ptr<function, Sums>, tile: Tile, rows: Rows, chunks: Chunks, start: u32, k: u32) {
    for (var place = start; place < min(start + CHUNK_ELEMENTS, k); place += SLICE_ELEMENTS) {
        let mask = mask_at_k(place, k);
        var a: Fetched;
        each_fetch_row(&a, rows, locate_inputs(tile, place, mask), 0u);
        each_add_row(sums, &a, slice_of(chunks, place, mask), rows, 0u);
    }
}

// Takes every TEAM_SIZE-th chunk, from the one of number `first`, which starts before K.
fn add_chunks(sums: ptr<function, Sums>, tile: Tile, rows: Rows, columns: Columns, first: u32, k: u32) {
    const TURN = SLICES_IN_A_TURN * SLICE_ELEMENTS;
    // One row of one step takes the short loop, since long code that runs only once spends its time being fetched.
    let end = select(k / CHUNK_ELEMENTS, 0u, TILE_M == 1u && k <= TILE_K);
    var number = first;
    var upcoming = fetch_chunks(columns, first * CHUNK_ELEMENTS, k);
    for (; number < end; number += TEAM_SIZE) {
        let start = number * CHUNK_ELEMENTS;
        let chunks = upcoming;
        // Loads return in order, so those of A would wait for the next chunks of B if they followed them.
        var a: Fetched;
        each_fetch_slice(&a, tile, rows, start);
        upcoming = fetch_chunks(columns, select(start, start + TILE_K, start + TILE_K < k), k);
        for (var place = 0u; place < CHUNK_ELEMENTS; place += TURN) {
            if place > 0u {
                each_fetch_slice(&a, tile, rows, start + place);
            }
            each_add_slice(sums, &a, chunks, rows, start + place);
        }
    }
    add_last_chunks(sums, tile, rows, upcoming, number * CHUNK_ELEMENTS, k);
}

fn hand_over(slots: vec4u, sums: Block) {
    handed_over[slots.x] = sums[0];
    if TILE_M > 1u {
        handed_over[slots.y] = sums[1];
    }
    if TILE_M > 2u {
        handed_over[slots.z] = sums[2];
        handed_over[slots.w] = sums[3];
    }
}

fn take_over(slots: vec4u) -> Block {
    var sums = Block(handed_over[slots.x], vec4u(), vec4u(), vec4u());
    if TILE_M > 1u {
        sums[1] = handed_over[slots.y];
    }
    if TILE_M > 2u {
        sums[2] = handed_over[slots.z];
        sums[3] = handed_over[slots.w];
    }
    return sums;
}

// Zeros in the rows that a low tile lacks let the compiler drop the work on them.
fn rows_in_tile(block: Block) -> Block {
    let kept = select(vec4u(), ~vec4u(), LANES < vec4u(TILE_M));
    return Block(block[0], block[1] & kept.yyyy, block[2] & kept.zzzz, block[3] & kept.wwww);
}

// Leaves the total in the team's first member. Each round has its own slots, so one barrier serves.
fn sum_across_team(own: Block, team: u32, member: u32) -> Block {
    // Low tiles wait for barriers, and taller ones for their reads.
    const FAN_IN = select(2u, 8u, TILE_M <= 2u);
    var sums = own;
    let slots = team * TEAM_SIZE + member + LANES * THREADS;
    for (var holders = TEAM_SIZE; holders > 1u; holders = max(holders / FAN_IN, 1u)) {
        let takers = max(holders / FAN_IN, 1u);
        if member >= takers && member < holders {
            hand_over(slots, sums);
        }
        workgroupBarrier();
        if member < takers {
            for (var distance = takers; distance < holders; distance += takers) {
                sums = to_bits(to_floats(sums) + to_floats(take_over(slots + distance)));
            }
        }
    }
    return sums;
}

fn run_tile(tile: Tile, thread: u32) {
    let group = groups[tile.group];
    let team = thread / NEIGHBOURS % TEAMS;
    let member = thread / (NEIGHBOURS * TEAMS) * NEIGHBOURS + thread % NEIGHBOURS;
    let first_row = tile.row * group.tile_rows;
    let first_column = column_at(tile, TILE_N, 4u * team);
    let count = select(min(group.tile_rows, group.m - first_row), 1u, TILE_M == 1u);
    let rows = Rows(position_of(group.a, matrix_of_a(tile), first_row, 0u), group.a.row_stride, count);
    let columns = locate_columns(tile, first_column);

    var sums = Sums();
    if member * CHUNK_ELEMENTS < group.k {
        add_chunks(&sums, tile, rows, columns, member, group.k);
    }

    for (var row = 0u; row < select(count, 1u, TILE_M <= 4u); row += 4u) {
        let product = product_of(columns, sum_across_team(sums[0], team, member));
        finish_rows(tile, vec2u(first_column, first_row + row), product, first_row + count, team, member);
        sums = Sums(sums[1], sums[2], sums[3], sums[3]);
    }
}
