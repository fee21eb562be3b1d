// Multiplies a few rows of A by a K-major B, at the speed at which B can be read.
//
// A team of threads takes four columns and deals out their 16-byte chunks along K. While a thread
// multiplies one chunk of each column, the next four are on their way. B goes straight to
// registers, and A comes through the cache. Rows that a tile does not have are not multiplied. At the end
// the team adds up its sums in a fixed tree.
//
// Nothing here indexes an array by a variable, which would send the sums to memory.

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

// Four rows of THREADS slots.
var<workgroup> handed_over: array<vec4u, 4u * THREADS>;

fn add_products(sums: vec4f, b: mat4x4f, a_bits: vec4u) -> vec4f {
    let a = bitcast<vec4f>(a_bits);
    return fma(b[3], a.wwww, fma(b[2], a.zzzz, fma(b[1], a.yyyy, fma(b[0], a.xxxx, sums))));
}

fn add_slice(sums: vec4u, slice: Slice, words: vec4u) -> vec4u {
    var products = add_products(vec4f(), slice.low, widen(words));
    if INPUT_TYPE != F32 {
        products = add_products(products, slice.high, widen(words.zwzw));
    }
    return bitcast<vec4u>(fma(products, slice.scales, bitcast<vec4f>(sums)));
}

// Four rows from `first` on. Their reads come before any branch, so that they wait together. A lone row reads no other.
fn add_rows(sums: Block, slice: Slice, rows: Rows, first: u32, inputs: Inputs) -> Block {
    // A tile always has its first row.
    if first >= TILE_M || (first > 0u && first >= rows.count) {
        return sums;
    }
    let count = min(rows.count - first, TILE_M);
    let starts = rows.start + (first + min(LANES, vec4u(count - 1u))) * rows.stride;
    var words = Block(read_inputs(starts.x, inputs), vec4u(), vec4u(), vec4u());
    if count > 1u {
        words[1] = read_inputs(starts.y, inputs);
        words[2] = read_inputs(starts.z, inputs);
        words[3] = read_inputs(starts.w, inputs);
    }
    var total = sums;
    total[0] = add_slice(sums[0], slice, words[0]);
    if count > 1u {
        total[1] = add_slice(sums[1], slice, words[1]);
    }
    if count > 2u {
        total[2] = add_slice(sums[2], slice, words[2]);
    }
    if count > 3u {
        total[3] = add_slice(sums[3], slice, words[3]);
    }
    return total;
}

// The usual chunk lies before K, and its slices need only `scales`. That gets a loop of its own.
fn add_chunks(
    sums: ptr<function, Sums>,
    tile: Tile,
    rows: Rows,
    chunks: Chunks,
    start: u32,
    end: u32,
    is_usual: bool,
) {
    for (var place = start; place < end; place += SLICE_ELEMENTS) {
        let mask = select(mask_at_k(place, end), ~vec4u(), is_usual);
        let slice = slice_of(chunks, place, mask, is_usual);
        let inputs = locate_inputs(tile, place, mask);
        *sums = Sums(
            add_rows((*sums)[0], slice, rows, 0u, inputs),
            add_rows((*sums)[1], slice, rows, 4u, inputs),
            add_rows((*sums)[2], slice, rows, 8u, inputs),
            add_rows((*sums)[3], slice, rows, 12u, inputs),
        );
    }
}

// Loads return in order, so one of A that follows the next chunks of B waits for them. A tile of
// one row has the registers to fetch its four slices of A before them.
fn fetch_lone_row(tile: Tile, rows: Rows, start: u32, k: u32) -> Block {
    if TILE_M > 1u || start + CHUNK_ELEMENTS > k {
        return Block();
    }
    let places = start + LANES * SLICE_ELEMENTS;
    return Block(
        read_inputs(rows.start, locate_inputs(tile, places.x, ~vec4u())),
        read_inputs(rows.start, locate_inputs(tile, places.y, ~vec4u())),
        read_inputs(rows.start, locate_inputs(tile, places.z, ~vec4u())),
        read_inputs(rows.start, locate_inputs(tile, places.w, ~vec4u())),
    );
}

fn add_lone_row(sums: vec4u, chunks: Chunks, start: u32, row: Block) -> vec4u {
    let places = start + LANES * SLICE_ELEMENTS;
    var total = add_slice(sums, slice_of(chunks, places.x, ~vec4u(), true), row[0]);
    total = add_slice(total, slice_of(chunks, places.y, ~vec4u(), true), row[1]);
    total = add_slice(total, slice_of(chunks, places.z, ~vec4u(), true), row[2]);
    return add_slice(total, slice_of(chunks, places.w, ~vec4u(), true), row[3]);
}

// Leaves the total in the team's first member. Each round has its own slots, so one barrier serves.
fn sum_across_team(own: Block, team: u32, member: u32) -> Block {
    var sums = own;
    let slots = team * TEAM_SIZE + member + LANES * THREADS;
    for (var distance = TEAM_SIZE / 2u; distance > 0u; distance /= 2u) {
        if member >= distance && member < 2u * distance {
            handed_over[slots.x] = sums[0];
            handed_over[slots.y] = sums[1];
            handed_over[slots.z] = sums[2];
            handed_over[slots.w] = sums[3];
        }
        workgroupBarrier();
        if member < distance {
            let at = slots + distance;
            let others = Block(handed_over[at.x], handed_over[at.y], handed_over[at.z], handed_over[at.w]);
            sums = to_bits(to_floats(sums) + to_floats(others));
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
    let count = min(group.tile_rows, group.m - first_row);
    let rows = Rows(position_of(group.a, matrix_of_a(tile), first_row, 0u), group.a.row_stride, count);
    let columns = locate_columns(tile, first_column);

    var sums = Sums();
    var upcoming = Chunks();
    if member * CHUNK_ELEMENTS < group.k {
        upcoming = fetch_chunks(columns, member * CHUNK_ELEMENTS, group.k);
    }
    for (var start = member * CHUNK_ELEMENTS; start < group.k; start += TILE_K) {
        let chunks = upcoming;
        let lone_row = fetch_lone_row(tile, rows, start, group.k);
        if start + TILE_K < group.k {
            upcoming = fetch_chunks(columns, start + TILE_K, group.k);
        }
        if start + CHUNK_ELEMENTS > group.k || !is_plain() {
            add_chunks(&sums, tile, rows, chunks, start, min(start + CHUNK_ELEMENTS, group.k), false);
        } else if TILE_M == 1u {
            sums[0][0] = add_lone_row(sums[0][0], chunks, start, lone_row);
        } else {
            add_chunks(&sums, tile, rows, chunks, start, start + CHUNK_ELEMENTS, true);
        }
    }

    for (var row = 0u; row < count; row += 4u) {
        let product = product_of(columns, sum_across_team(sums[0], team, member));
        finish_rows(tile, vec2u(first_column, first_row + row), product, first_row + count, team, member);
        sums = Sums(sums[1], sums[2], sums[3], sums[3]);
    }
}
