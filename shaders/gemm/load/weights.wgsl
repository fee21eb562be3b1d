// Reads what lies beside the codes of packed weights, four columns at a time. `WeightLayout` says where.
//
// A place is an index along K as the weights store it.

const SCALE_BYTES = select(2u, 4u, SCALE_TYPE == F32);
const HIGH_BYTES = HIGH_GROUP * HIGH_BITS / 8u;
// A row of a section has this many words for each byte of an entry. Four columns have one.
const ROW_WORDS = BAND / 4u;

@group(0) @binding(ROLE_WEIGHT_SCALES) var<storage, read> band_words: array<u32>;

// The word at which four columns' entries start, in the first row of each section.
struct FactorCursor {
    row_factors: u32,
    scale_factors: u32,
    offset_factors: u32,
    scales: u32,
    high_bits: u32,
    zeros: u32,
}

// One group's entries, as they are stored.
struct StoredFactors {
    scale_factors: vec4u,
    offset_factors: vec4u,
    scales: vec4u,
    high_bits: vec4u,
    zeros: vec4u,
}

// A weight is (value - point) * scale + offset.
struct Factors {
    points: vec4u,
    scales: vec4f,
    offsets: vec4f,
    high_bits: vec4u,
}

fn group_of(place: u32) -> u32 {
    if GROUP_IS_A_POWER_OF_TWO {
        return place >> firstTrailingBit(dispatch.group_size);
    }
    return place / dispatch.group_size;
}

fn locate_factors(tile: Tile, first_column: u32) -> FactorCursor {
    let group = groups[tile.group];
    let column = min(first_column, group.n - 1u);
    let quad = column % BAND / 4u;
    let used = group_of(group.k + dispatch.group_size - 1u);
    let per_block = max(group_of(BLOCK), 1u);
    let rows = divide_up(used, per_block) * per_block;
    let group_words = ROW_WORDS * select(rows, 1u, used <= 1u);
    let factor_words = select(0u, 4u * ROW_WORDS * divide_up(group.k, BLOCK), HAS_BLOCK_FACTORS);

    let band = position_of(group.extras[EXTRA_WEIGHT_SCALES], matrix_of_b(tile), column / BAND, 0u);
    let scale_factors = band + 4u * ROW_WORDS;
    let offset_factors = scale_factors + factor_words;
    let scales = offset_factors + select(0u, factor_words, HAS_OFFSETS);
    let high_bits = scales + SCALE_BYTES * group_words;
    let zeros = high_bits + HIGH_BYTES * group_words;
    return FactorCursor(
        band + 4u * quad,
        scale_factors + 4u * quad,
        offset_factors + 4u * quad,
        scales + SCALE_BYTES * quad,
        high_bits + HIGH_BYTES * quad,
        zeros + select(1u, SCALE_BYTES, HAS_OFFSETS) * quad,
    );
}

// Four entries of 0, 1, 2 or 4 bytes, which fill as many words.
fn read_entries(first: u32, row: u32, bytes: u32) -> vec4u {
    let at = first + row * bytes * ROW_WORDS;
    var words = vec4u();
    if bytes >= 1u {
        words.x = band_words[at];
    }
    if bytes >= 2u {
        words.y = band_words[at + 1u];
    }
    if bytes == 4u {
        words = vec4u(words.xy, band_words[at + 2u], band_words[at + 3u]);
    }
    return words;
}

fn fetch_factors(cursor: FactorCursor, place: u32) -> StoredFactors {
    let row = group_of(place);
    var stored = StoredFactors();
    stored.scales = read_entries(cursor.scales, row, SCALE_BYTES);
    stored.high_bits = read_entries(cursor.high_bits, row, HIGH_BYTES);
    stored.zeros.x = MIDDLE * 0x01010101u;
    if HAS_POINTS || HAS_OFFSETS {
        stored.zeros = read_entries(cursor.zeros, row, select(1u, SCALE_BYTES, HAS_OFFSETS));
    }
    if HAS_BLOCK_FACTORS {
        stored.scale_factors = read_entries(cursor.scale_factors, place / BLOCK, 4u);
        stored.offset_factors = read_entries(cursor.offset_factors, place / BLOCK, select(0u, 4u, HAS_OFFSETS));
    }
    return stored;
}

fn fetch_row_factors(tile: Tile, cursor: FactorCursor) -> vec4f {
    // The rows after the last ragged group have no K, and no weights.
    if groups[tile.group].k == 0u {
        return vec4f(1.0);
    }
    return bitcast<vec4f>(read_entries(cursor.row_factors, 0u, 4u));
}

fn apply_row_factors(product: Block, factors: vec4f) -> Block {
    let sums = to_floats(product);
    return to_bits(mat4x4f(sums[0] * factors, sums[1] * factors, sums[2] * factors, sums[3] * factors));
}

fn widen_scales_by(entries: vec4u, factors: vec4u) -> vec4f {
    let values = bitcast<vec4f>(select(widen_pairs(entries.xy, SCALE_TYPE), entries, SCALE_TYPE == F32));
    return select(values, values * bitcast<vec4f>(factors), HAS_BLOCK_FACTORS);
}

fn widen_factors(stored: StoredFactors) -> Factors {
    let scales = widen_scales_by(stored.scales, stored.scale_factors);
    let high_bits = select(stored.high_bits, stored.high_bits.xxyy >> (LANES % 2u * 16u), HIGH_BYTES == 2u);
    if HAS_OFFSETS {
        return Factors(vec4u(), scales, widen_scales_by(stored.zeros, stored.offset_factors), high_bits);
    }
    return Factors((vec4u(stored.zeros.x) >> (LANES * 8u)) & vec4u(0xFFu), scales, vec4f(), high_bits);
}

fn apply_factors(values: vec4f, by: Factors) -> vec4f {
    return select(values * by.scales, fma(values, by.scales, by.offsets), HAS_OFFSETS);
}

// The chunk that holds a place, in lines that start at these positions in B.
fn chunks_at(lines: vec4u, place: u32) -> vec4u {
    const CHUNK_NIBBLES = 32u;
    return lines / CHUNK_NIBBLES + place / (128u / LINE_BITS);
}

// The lowest bit of the field that holds a place, in each half of a chunk's words.
fn field_of(place: u32) -> u32 {
    return place / 8u * LINE_BITS % 16u;
}

// The values at the even one of two places in each word. `numbers` says which of a chunk's words they are.
fn decode_even(words: vec4u, numbers: vec4u, decoder: Decoder) -> vec4f {
    return decode(words, 2u * numbers, decoder);
}

fn decode_odd(words: vec4u, numbers: vec4u, decoder: Decoder) -> vec4f {
    return decode(words >> vec4u(16u), 2u * numbers + 1u, decoder);
}
