// Quantises rows of floats to s4, one workgroup a row: one sweep for the largest magnitude, and
// another, from the cache, for the codes.
//
// A thread makes whole words of D. A row may share its first and last with its neighbours.

const WORD_CODES = 8u;
const LARGEST_CODE = 7.0;

@group(0) @binding(2) var<storage, read> a_words: array<u32>;
// A's side is written here, so it takes the workspace's place.
@group(0) @binding(6) var<storage, read_write> scales: array<u32>;

var<workgroup> largest: atomic<u32>;

// Four elements of a row as f32, with zeros outside it. A column before the first wraps around.
fn read_values(row_start: u32, columns: vec4u, length: u32) -> vec4u {
    let positions = row_start + min(columns, vec4u(length - 1u));
    let at = positions / elements_per_word(INPUT_TYPE);
    let words = vec4u(a_words[at.x], a_words[at.y], a_words[at.z], a_words[at.w]);
    return select(vec4u(), widen_scattered(words, positions, INPUT_TYPE), columns < vec4u(length));
}

// Magnitudes are compared by their bits, which puts NaN above infinity and so keeps it.
fn scale_of_row(row_start: u32, length: u32, thread: u32) -> u32 {
    if thread == 0u {
        atomicStore(&largest, 0u);
    }
    workgroupBarrier();
    var own = vec4u();
    for (var column = 4u * thread; column < length; column += 4u * THREADS) {
        own = max(own, read_values(row_start, column + LANES, length) & ~SIGN);
    }
    atomicMax(&largest, max(max(own.x, own.y), max(own.z, own.w)));
    workgroupBarrier();
    let magnitude = atomicLoad(&largest);
    return select(NOT_A_NUMBER.x, bitcast<u32>(bitcast<f32>(magnitude) / LARGEST_CODE), magnitude < INFINITY.x);
}

// Four codes in the low half of a word. A scale of zero or NaN gives zeros.
fn encode(values: vec4u, scale: u32) -> u32 {
    let multiples = clamp(bitcast<vec4f>(values) / bitcast<f32>(scale), vec4f(-LARGEST_CODE), vec4f(LARGEST_CODE));
    let codes = (bitcast<vec4u>(vec4i(round(multiples))) & vec4u(0xFu)) << (4u * LANES);
    return select(0u, codes.x | codes.y | codes.z | codes.w, scale > 0u && scale < INFINITY.x);
}

fn run_tile(tile: Tile, thread: u32) {
    let group = groups[tile.group];
    let source = position_of(group.a, tile.batch, tile.row, 0u);
    let scale = scale_of_row(source, group.k, thread);
    if thread == 0u {
        scales[position_of(group.a_side, tile.batch, tile.row, 0u)] = scale;
    }

    // Counted from the start of the row's first word. A row of odd length owns all of its last byte.
    let start = position_of(group.d, tile.batch, tile.row, 0u);
    let begin = start % WORD_CODES;
    let end = begin + group.k + group.k % 2u;
    for (var at = thread * WORD_CODES; at < end && group.k > 0u; at += THREADS * WORD_CODES) {
        let columns = at - begin + LANES;
        let low = encode(read_values(source, columns, group.k), scale);
        let high = encode(read_values(source, columns + 4u, group.k), scale);
        let mask = first_bits(4u * min(end - at, WORD_CODES)).x & ~first_bits(4u * (max(begin, at) - at)).x;
        store_masked(start / WORD_CODES + at / WORD_CODES, low | (high << 16u), mask);
    }
}
