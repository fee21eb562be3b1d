// One part of a tile, on the ordinary cores.
//
// Each four rows are a band, whose threads hold its rows as the lanes of vectors. In a step, each thread makes the
// band's logits of HELD keys and leaves their weights in workgroup memory. It then adds up one piece of the values.
// A band with more threads than pieces has several teams, which deal out the keys and add their sums at the end.

const BAND = 4u;
// The threads whose peaks one thread reads in a round.
const RADIX = 16u;

var<workgroup> weights: array<vec4f, THREADS * HELD>;
var<workgroup> shown: array<vec4f, THREADS>;
// The matrix and the row of each key of a step.
var<workgroup> places: array<vec2u, THREADS * HELD / 2u>;

// What a thread knows of its band.
struct Band {
    tile: Tile,
    threads: u32,
    member: u32,
    first_thread: u32,
    first_row: u32,
    heads: vec4u,
    rows: vec4u,
    // The keys that each row sees.
    first_seen: vec4u,
    end_seen: vec4u,
}

// A thread's keys of a step, with their logits and whether those count.
struct Held {
    keys: array<u32, HELD>,
    places: array<vec2u, HELD>,
    logits: array<vec4f, HELD>,
    are_seen: array<vec4<bool>, HELD>,
}

// Its piece of the sums, with a column for each row.
struct Sums {
    low: mat4x4f,
    high: mat4x4f,
    peaks: vec4f,
    totals: vec4f,
}

fn band_of(tile: Tile, thread: u32) -> Band {
    let threads = THREADS * BAND / dispatch.tiling.tile_rows;
    let first_row = thread / threads * BAND;
    let seats = array(seat_at(tile, first_row), seat_at(tile, first_row + 1u), seat_at(tile, first_row + 2u), seat_at(tile, first_row + 3u));
    let seen = array(
        seen_by(tile.sequence, seats[0].query),
        seen_by(tile.sequence, seats[1].query),
        seen_by(tile.sequence, seats[2].query),
        seen_by(tile.sequence, seats[3].query),
    );
    return Band(
        tile,
        threads,
        thread % threads,
        thread - thread % threads,
        first_row,
        vec4u(seats[0].head, seats[1].head, seats[2].head, seats[3].head),
        vec4u(seats[0].row, seats[1].row, seats[2].row, seats[3].row),
        vec4u(seen[0].x, seen[1].x, seen[2].x, seen[3].x),
        vec4u(seen[0].y, seen[1].y, seen[2].y, seen[3].y),
    );
}

// One past the end stands in for the last, so that nothing else is read.
fn choose_key(held: ptr<function, Held>, band: Band, keys: vec2u, index: u32) {
    let at = index * band.threads + band.member;
    let key = min(keys.x + at, keys.y - 1u);
    (*held).keys[index] = key;
    (*held).places[index] = place_of_key(band.tile, key);
    (*held).logits[index] = vec4f();
    (*held).are_seen[index] = (vec4u(key) >= band.first_seen) & (vec4u(key) < band.end_seen) & vec4(keys.x + at < keys.y);
}

fn query_piece(band: Band, row: u32, piece: u32) -> Piece {
    return read_piece(QUERIES, piece_of(QUERIES, vec2u(band.tile.matrix, band.rows[row]), band.heads[row], piece));
}

fn multiply_key(held: ptr<function, Held>, key_head: u32, piece: u32, low: mat4x4f, high: mat4x4f, index: u32) {
    let key = read_piece(KEYS, piece_of(KEYS, (*held).places[index], key_head, piece));
    (*held).logits[index] += bitcast<vec4f>(key.low) * low + bitcast<vec4f>(key.high) * high;
}

fn multiply_keys(held: ptr<function, Held>, band: Band) {
    for (var piece = 0u; piece < dispatch.tiling.size / PIECE; piece++) {
        let rows = array(query_piece(band, 0u, piece), query_piece(band, 1u, piece), query_piece(band, 2u, piece), query_piece(band, 3u, piece));
        let low = to_floats(Block(rows[0].low, rows[1].low, rows[2].low, rows[3].low));
        let high = to_floats(Block(rows[0].high, rows[1].high, rows[2].high, rows[3].high));
        each_multiply_key(held, band.tile.key_head, piece, low, high);
    }
}

fn mask_of(band: Band, row: u32, key: u32) -> u32 {
    return mask_at(band.tile, band.rows[row], band.heads[row], key);
}

fn make_logits(held: ptr<function, Held>, band: Band, peaks: ptr<function, vec4f>, index: u32) {
    var terms = vec4u();
    if HAS_MASK {
        let key = (*held).keys[index];
        terms = vec4u(mask_of(band, 0u, key), mask_of(band, 1u, key), mask_of(band, 2u, key), mask_of(band, 3u, key));
        (*held).are_seen[index] &= terms != vec4u(MINUS_INFINITY);
    }
    (*held).logits[index] = logits_of((*held).logits[index], terms, (*held).are_seen[index]);
    *peaks = max(*peaks, (*held).logits[index]);
}

// The highest among a band's threads, in one round or two.
fn highest_in(band: Band, own: vec4f) -> vec4f {
    var highest = own;
    for (var stride = 1u; stride < THREADS * BAND / dispatch.tiling.tile_rows; stride *= RADIX) {
        shown[band.first_thread + band.member] = highest;
        workgroupBarrier();
        let first = band.member - band.member % (stride * RADIX);
        for (var other = first; other < min(first + stride * RADIX, band.threads); other += stride) {
            highest = max(highest, shown[band.first_thread + other]);
        }
        workgroupBarrier();
    }
    return highest;
}

fn leave_weights(held: ptr<function, Held>, band: Band, peaks: vec4f, index: u32) {
    let at = index * band.threads + band.member;
    weights[band.first_thread * HELD + at] = select(vec4f(), weights_of((*held).logits[index], peaks), (*held).are_seen[index]);
    if band.first_thread == 0u {
        places[at] = (*held).places[index];
    }
}

fn times_rows(sums: mat4x4f, factors: vec4f) -> mat4x4f {
    return mat4x4f(sums[0] * factors.x, sums[1] * factors.y, sums[2] * factors.z, sums[3] * factors.w);
}

// The threads of a team.
fn team_size() -> u32 {
    return 1u << firstLeadingBit(dispatch.tiling.size / PIECE * 2u - 1u);
}

fn add_values(sums: ptr<function, Sums>, band: Band, count: u32) {
    let piece = min(band.member % team_size(), dispatch.tiling.size / PIECE - 1u);
    for (var at = band.member / team_size(); at < count; at += band.threads / team_size()) {
        let value = read_piece(VALUES, piece_of(VALUES, places[at], band.tile.key_head, piece));
        let factors = weights[band.first_thread * HELD + at];
        (*sums).low += times_rows(to_floats(Block(value.low, value.low, value.low, value.low)), factors);
        (*sums).high += times_rows(to_floats(Block(value.high, value.high, value.high, value.high)), factors);
        (*sums).totals += factors;
    }
}

// Takes the next of some keys, as many as a step holds.
fn take_step(sums: ptr<function, Sums>, band: Band, keys: vec2u) {
    var held: Held;
    each_choose_key(&held, band, keys);
    multiply_keys(&held, band);
    var peaks = (*sums).peaks;
    each_make_logits(&held, band, &peaks);
    peaks = highest_in(band, peaks);
    each_leave_weights(&held, band, peaks);
    let factors = weights_of((*sums).peaks, peaks);
    *sums = Sums(times_rows((*sums).low, factors), times_rows((*sums).high, factors), peaks, (*sums).totals * factors);
    workgroupBarrier();
    add_values(sums, band, min(keys.y - keys.x, band.threads * HELD));
}

// The first team gets the sum over all.
fn across_teams(band: Band, own: vec4f) -> vec4f {
    shown[band.first_thread + band.member] = own;
    workgroupBarrier();
    var sum = own;
    for (var other = band.member + team_size(); band.member < team_size() && other < band.threads; other += team_size()) {
        sum += shown[band.first_thread + other];
    }
    workgroupBarrier();
    return sum;
}

fn run(number: u32, thread: u32) {
    let tile = locate_tile(number / dispatch.tiling.parts);
    if tile.rows == 0u {
        return;
    }
    let band = band_of(tile, thread);
    let step = THREADS * BAND / dispatch.tiling.tile_rows * HELD;
    let keys = keys_of_part(tile, number, step);
    var sums = Sums(mat4x4f(), mat4x4f(), vec4f(NO_PEAK), vec4f());
    for (var first = keys.x; first < keys.y; first += step) {
        take_step(&sums, band, vec2u(first, keys.y));
    }

    sums.totals = across_teams(band, sums.totals);
    for (var row = 0u; row < BAND; row++) {
        let own = Weighted(across_teams(band, sums.low[0]), across_teams(band, sums.high[0]), sums.peaks.x, sums.totals.x);
        // The next row moves to the front, since an index that varies would put the sums in memory.
        sums = Sums(
            mat4x4f(sums.low[1], sums.low[2], sums.low[3], vec4f()),
            mat4x4f(sums.high[1], sums.high[2], sums.high[3], vec4f()),
            sums.peaks.yzwx,
            sums.totals.yzwx,
        );
        leave_piece(tile, number, band.first_row + row, band.member, own);
    }
}
