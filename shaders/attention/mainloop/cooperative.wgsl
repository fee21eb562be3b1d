// One part of a tile of f16, with cooperative matrices whose side is MATRIX.
//
// Each subgroup of a crew has MATRIX rows, whose queries and sums stay in its registers. SHARERS subgroups have the same
// rows, and deal out the columns. A step's keys, values and weights lie in `panels`. Matrices reach the threads through
// `staged`, STEP columns at a time, and each thread has HELD pieces of one row there.
//
// Scaling a row of sums takes that way too. So a row's peak stays as it is until a logit passes it by MARGIN.

const CREW = TILE_ROWS / MATRIX * SHARERS;
// The matrices that a subgroup has of STEP columns.
const OWN_COLUMNS = STEP / MATRIX / SHARERS;
const ROW_THREADS = THREADS / TILE_ROWS;
// Weights then stay below 256.
const MARGIN = 5.5;

// A slot of padding after each row puts the rows that are read together in different banks.
const PIECES = SIZE / PIECE;
const KEY_PITCH = PIECES + 1u;
const WEIGHT_PITCH = STEP / PIECE + 1u;
const STAGED_PITCH = STEP + 4u;
const FIRST_VALUE = STEP * KEY_PITCH;
const FIRST_WEIGHT = 2u * FIRST_VALUE;
const SLOTS = FIRST_WEIGHT + TILE_ROWS * WEIGHT_PITCH;

var<workgroup> staged: array<f32, (TILE_ROWS - 1u) * STAGED_PITCH + STEP>;
var<workgroup> shown: array<f32, THREADS>;
// Its first is the end of the last step in which a logit passed the margin. NVIDIA's driver packs variables
// closely, so the others keep the matrices on 16 bytes.
var<workgroup> passed: array<atomic<u32>, 4>;

alias Queries = array<Left, SIZE / MATRIX>;
alias Sums = array<Total, SIZE / MATRIX / SHARERS>;
alias Fetched = array<vec4u, FETCHED>;

// What a thread knows of its row.
struct Post {
    tile: Tile,
    thread: u32,
    row: u32,
    seat: Seat,
    seen: vec2u,
}

// Its logits of a step, and whether they count.
struct Held {
    logits: array<vec4f, 2u * HELD>,
    are_seen: array<vec4<bool>, 2u * HELD>,
}

// Of a thread's pieces among STEP columns.
fn piece_at(post: Post, index: u32) -> u32 {
    return post.thread % ROW_THREADS * HELD + index;
}

// Where one of its fours lies in `staged`.
fn staged_at(post: Post, four: u32) -> u32 {
    return post.row * STAGED_PITCH + piece_at(post, 0u) * PIECE + 4u * four;
}

fn read_staged(post: Post, four: u32) -> vec4f {
    let at = staged_at(post, four);
    return vec4f(staged[at], staged[at + 1u], staged[at + 2u], staged[at + 3u]);
}

// Where the subgroup's matrix of that number starts along a row.
fn start_of_own(column: u32) -> u32 {
    return (column * SHARERS + own_subgroup % SHARERS) * MATRIX;
}

fn staged_matrix(column: u32) -> u32 {
    return own_subgroup / SHARERS * MATRIX * STAGED_PITCH + start_of_own(column);
}

// The forms with a T are row-major.
fn load_weights(column: u32) -> Left {
    let slot = FIRST_WEIGHT + own_subgroup / SHARERS * MATRIX * WEIGHT_PITCH + column * MATRIX / PIECE;
    return coopLoadT<Left>(&panels[slot * SLOT_ENTRIES], WEIGHT_PITCH * SLOT_ENTRIES);
}

fn read_row_piece(port: Port, place: vec2u, head: u32, piece: u32, is_wanted: bool) -> vec4u {
    let is_inside = is_wanted && piece * PIECE < dispatch.tiling.size;
    var span = piece_of(port, place, head, select(0u, piece, is_inside));
    span.count = select(0u, PIECE, is_inside);
    return read_bits(port, span).low;
}

fn stash_query(post: Post, stretch: u32, index: u32) {
    let piece = stretch * STEP / PIECE + piece_at(post, index);
    let bits = read_row_piece(QUERIES, vec2u(post.tile.matrix, post.seat.row), post.seat.head, piece, post.seat.is_live);
    write_slot(FIRST_WEIGHT + post.row * WEIGHT_PITCH + piece_at(post, index), bits);
}

fn keep_query(queries: ptr<function, Queries>, stretch: u32, column: u32) {
    (*queries)[stretch * STEP / MATRIX + column] = load_weights(column);
}

// A stretch of STEP columns passes through the weights' place.
fn load_queries(queries: ptr<function, Queries>, post: Post, stretch: u32) {
    each_stash_query(post, stretch);
    workgroupBarrier();
    if own_subgroup < CREW {
        each_keep_query(queries, stretch);
    }
    workgroupBarrier();
}

// Of a step from the first of some keys on. Those past their end are zeros.
fn fetch_piece(fetched: ptr<function, Fetched>, post: Post, port: Port, keys: vec2u, index: u32) {
    let at = index * THREADS + post.thread;
    let key = keys.x + at / PIECES;
    let place = place_of_key(post.tile, min(key, keys.y - 1u));
    (*fetched)[index] = read_row_piece(port, place, post.tile.key_head, at % PIECES, key < keys.y);
}

fn stash_piece(fetched: ptr<function, Fetched>, thread: u32, first_slot: u32, index: u32) {
    let at = index * THREADS + thread;
    if at < STEP * PIECES {
        write_slot(first_slot + at / PIECES * KEY_PITCH + at % PIECES, (*fetched)[index]);
    }
}

fn multiply_depth(products: ptr<function, Total>, queries: ptr<function, Queries>, column: u32, depth: u32) {
    let slot = start_of_own(column) * KEY_PITCH + depth * MATRIX / PIECE;
    *products = coopMultiplyAdd((*queries)[depth], coopLoad<Right>(&panels[slot * SLOT_ENTRIES], KEY_PITCH * SLOT_ENTRIES), *products);
}

fn multiply_keys(queries: ptr<function, Queries>, column: u32) {
    var products: Total;
    each_multiply_depth(&products, queries, column);
    coopStoreT(products, &staged[staged_matrix(column)], STAGED_PITCH);
}

fn add_column(sums: ptr<function, Sums>, weights: Left, depth: u32, column: u32) {
    let slot = FIRST_VALUE + depth * MATRIX * KEY_PITCH + start_of_own(column) / PIECE;
    (*sums)[column] = coopMultiplyAdd(weights, coopLoadT<Right>(&panels[slot * SLOT_ENTRIES], KEY_PITCH * SLOT_ENTRIES), (*sums)[column]);
}

fn add_values(sums: ptr<function, Sums>, depth: u32) {
    each_add_column(sums, load_weights(depth), depth);
}

fn mask_of(post: Post, key: u32) -> u32 {
    return mask_at(post.tile, post.seat.row, post.seat.head, min(key, post.tile.sequence.keys - 1u));
}

fn take_logits(held: ptr<function, Held>, post: Post, first: u32, highest: ptr<function, vec4f>, four: u32) {
    let keys = first + piece_at(post, 0u) * PIECE + 4u * four + LANES;
    var terms = vec4u();
    if HAS_MASK {
        terms = vec4u(mask_of(post, keys.x), mask_of(post, keys.y), mask_of(post, keys.z), mask_of(post, keys.w));
    }
    let are_seen = (keys >= vec4u(post.seen.x)) & (keys < vec4u(post.seen.y)) & (terms != vec4u(MINUS_INFINITY));
    (*held).are_seen[four] = are_seen;
    (*held).logits[four] = logits_of(read_staged(post, four), terms, are_seen);
    *highest = max(*highest, (*held).logits[four]);
}

fn leave_weights(held: ptr<function, Held>, post: Post, peak: f32, totals: ptr<function, vec4f>, index: u32) {
    let low = select(vec4f(), weights_of((*held).logits[2u * index], vec4f(peak)), (*held).are_seen[2u * index]);
    let high = select(vec4f(), weights_of((*held).logits[2u * index + 1u], vec4f(peak)), (*held).are_seen[2u * index + 1u]);
    *totals += low + high;
    write_slot(FIRST_WEIGHT + post.row * WEIGHT_PITCH + piece_at(post, index), vec4u(bitcast<vec2u>(vec4h(low)), bitcast<vec2u>(vec4h(high))));
}

fn stage_column(sums: ptr<function, Sums>, stretch: u32, column: u32) {
    coopStoreT((*sums)[stretch * OWN_COLUMNS + column], &staged[staged_matrix(column)], STAGED_PITCH);
}

// Every thread of the workgroup must call it.
fn stage_sums(sums: ptr<function, Sums>, stretch: u32) {
    workgroupBarrier();
    if own_subgroup < CREW {
        each_stage_column(sums, stretch);
    }
    workgroupBarrier();
}

fn reload_column(sums: ptr<function, Sums>, stretch: u32, column: u32) {
    (*sums)[stretch * OWN_COLUMNS + column] = coopLoadT<Total>(&staged[staged_matrix(column)], STAGED_PITCH);
}

fn rescale(sums: ptr<function, Sums>, post: Post, factor: f32, stretch: u32) {
    stage_sums(sums, stretch);
    for (var at = staged_at(post, 0u); at < staged_at(post, 2u * HELD); at++) {
        staged[at] *= factor;
    }
    workgroupBarrier();
    if own_subgroup < CREW {
        each_reload_column(sums, stretch);
    }
}

// The highest and the sum of a number of each of a row's threads.
fn across_row(post: Post, own: f32) -> vec2f {
    shown[post.thread] = own;
    workgroupBarrier();
    var both = vec2f(NO_PEAK, 0.0);
    for (var other = 0u; other < ROW_THREADS; other++) {
        let number = shown[post.row * ROW_THREADS + other];
        both = vec2f(max(both.x, number), both.y + number);
    }
    return both;
}

fn leave_sums(sums: ptr<function, Sums>, post: Post, number: u32, peak: f32, total: f32, stretch: u32) {
    stage_sums(sums, stretch);
    for (var index = 0u; index < HELD; index++) {
        let own = Weighted(read_staged(post, 2u * index), read_staged(post, 2u * index + 1u), peak, total);
        leave_piece(post.tile, number, post.row, stretch * STEP / PIECE + piece_at(post, index), own);
    }
}

fn run(number: u32, thread: u32) {
    let tile = locate_tile(number / dispatch.tiling.parts);
    if tile.rows == 0u {
        return;
    }
    let seat = seat_at(tile, thread / ROW_THREADS);
    let post = Post(tile, thread, thread / ROW_THREADS, seat, select(vec2u(), seen_by(tile.sequence, seat.query), seat.is_live));
    let keys = keys_of_part(tile, number, STEP);
    var fetched_keys: Fetched;
    var fetched_values: Fetched;
    if keys.x < keys.y {
        each_fetch_piece(&fetched_keys, post, KEYS, keys);
        each_stash_piece(&fetched_keys, thread, 0u);
    }
    if thread == 0u {
        atomicStore(&passed[0], 0u);
    }
    var queries: Queries;
    each_load_queries(&queries, post);

    var sums: Sums;
    var peak = NO_PEAK;
    var totals = vec4f();
    for (var first = keys.x; first < keys.y; first += STEP) {
        each_fetch_piece(&fetched_values, post, VALUES, vec2u(first, keys.y));
        each_fetch_piece(&fetched_keys, post, KEYS, vec2u(first + STEP, keys.y));
        if own_subgroup < CREW {
            each_multiply_keys(&queries);
        }
        workgroupBarrier();
        each_stash_piece(&fetched_values, thread, FIRST_VALUE);
        each_stash_piece(&fetched_keys, thread, 0u);

        var held: Held;
        var highest = vec4f(peak);
        each_take_logits(&held, post, first, &highest);
        let own_peak = max(max(highest.x, highest.y), max(highest.z, highest.w));
        if own_peak - MARGIN > peak {
            atomicStore(&passed[0], first + STEP);
        }
        var later_totals = totals;
        each_leave_weights(&held, post, peak, &later_totals);
        if workgroupUniformLoad(&passed[0]) == first + STEP {
            let raised = across_row(post, own_peak).x;
            let factor = weights_of(vec4f(peak), vec4f(raised)).x;
            peak = raised;
            later_totals = totals * factor;
            each_leave_weights(&held, post, peak, &later_totals);
            if first > keys.x {
                each_rescale(&sums, post, factor);
            }
            workgroupBarrier();
        }
        totals = later_totals;
        if own_subgroup < CREW {
            each_add_values(&sums);
        }
    }
    each_leave_sums(&sums, post, number, peak, across_row(post, totals.x + totals.y + totals.z + totals.w).y);
}
