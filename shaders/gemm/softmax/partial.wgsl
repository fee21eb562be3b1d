// The arithmetic of softmax in pieces, on logits as bits and four rows at a time.
//
// A span is the part of a row that one tile holds, and its peak is its largest logit. Logits are
// first taken `relative` to that peak, and later `adjusted` to the whole row. With LOGARITHM the
// same steps give log-softmax: a difference, then an addition.
//
// A logit of NaN or +inf makes the peak +inf, and its row comes out as NaN.

struct Partial {
    peak: u32,
    // The sum of exp(logit - peak), until softmax/adjust.wgsl replaces it with the adjustment.
    value: u32,
}

const PARTIAL_BYTES = 8u;
const MASKED = INFINITY | SIGN;

@group(0) @binding(ROLE_WORKSPACE) var<storage, read_write> partials: array<Partial>;

// A row's partials are adjacent, one for each column of tiles.
fn first_partial(tile: Tile, row: u32) -> u32 {
    let group = groups[tile.group];
    return (group.scratch.x + (tile.batch * group.m + row) * group.clusters_n * PARTIAL_BYTES) / PARTIAL_BYTES;
}

// An integer that sorts as the float does. It starts at 0 for -inf, so every NaN comes after +inf.
fn rank_of(logits: vec4u) -> vec4u {
    let signs = bitcast<vec4u>(bitcast<vec4i>(logits) >> vec4u(31u));
    return (logits ^ (signs | SIGN)) - ~MASKED;
}

// The peak of logits whose highest rank this is.
fn peak_of(ranks: vec4u) -> vec4u {
    let ordered = min(ranks, rank_of(INFINITY)) + ~MASKED;
    return select(~ordered, ordered ^ SIGN, ordered >= SIGN);
}

// exp(logit - peak), with zero wherever that would take arithmetic on an infinity.
fn weigh(logits: vec4u, peaks: vec4u) -> vec4f {
    let weights = exp(bitcast<vec4f>(logits) - bitcast<vec4f>(peaks));
    return select(weights, vec4f(), (logits == MASKED) | (peaks == INFINITY));
}

fn relative(logits: vec4u, peaks: vec4u) -> vec4u {
    if LOGARITHM {
        let below = bitcast<vec4u>(bitcast<vec4f>(logits) - bitcast<vec4f>(peaks));
        return select(below, MASKED, (logits == MASKED) | (peaks == INFINITY));
    }
    return bitcast<vec4u>(weigh(logits, peaks));
}

// exp(logit - peak), given what `relative` made of them.
fn weight_of(values: vec4u) -> vec4f {
    if LOGARITHM {
        return weigh(values, vec4u());
    }
    return bitcast<vec4f>(values);
}

// What finishes a span, given the peak and the sum of its whole row.
fn adjustment(span_peaks: vec4u, peaks: vec4u, sums: vec4f) -> vec4u {
    // Only a fully masked row sums to less than 1, and no adjustment changes a masked logit.
    let totals = max(sums, vec4f(1.0));
    let span = bitcast<vec4f>(relative(span_peaks, peaks));
    let finite = select(span / totals, select(span, vec4f(), span_peaks == MASKED) - log(totals), LOGARITHM);
    return select(bitcast<vec4u>(finite), NOT_A_NUMBER, peaks == INFINITY);
}

fn adjusted(values: vec4u, adjustments: vec4u) -> vec4u {
    let sums = bitcast<vec4u>(bitcast<vec4f>(values) + bitcast<vec4f>(adjustments));
    let products = bitcast<vec4u>(bitcast<vec4f>(values) * bitcast<vec4f>(adjustments));
    let finite = select(products, select(sums, MASKED, values == MASKED), LOGARITHM);
    return select(finite, NOT_A_NUMBER, is_nan(adjustments));
}

// `adjusted` for a turned block, in which a vector holds one column of four rows.
fn adjusted_columns(columns: Block, by: vec4u) -> Block {
    return Block(adjusted(columns[0], by), adjusted(columns[1], by), adjusted(columns[2], by), adjusted(columns[3], by));
}

// The peaks and the values of a tile's partials for four rows. Rows past D's edge repeat the last.
fn read_partials(tile: Tile, first_row: u32) -> array<vec4u, 2> {
    let rows = min(first_row + LANES, vec4u(groups[tile.group].m - 1u));
    let at = first_partial(tile, rows.x) + (rows - rows.x) * groups[tile.group].clusters_n + tile.column;
    let found = array(partials[at.x], partials[at.y], partials[at.z], partials[at.w]);
    return array(
        vec4u(found[0].peak, found[1].peak, found[2].peak, found[3].peak),
        vec4u(found[0].value, found[1].value, found[2].value, found[3].value),
    );
}
