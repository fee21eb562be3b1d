// What the softmax's three passes share: the partials, and arithmetic on logits as bits.
//
// 1. epilogue/softmax.wgsl stores exp(x - peak), where the peak is the row's largest logit in the
//    tile, and leaves the peak and the sum in a partial.
// 2. softmax/merge.wgsl merges each row's partials, and replaces their sums with factors.
// 3. softmax/rescale.wgsl multiplies D by those.
//
// A logit of NaN or +inf makes the peak +inf, and its row comes out as NaN.

struct Partial {
    peak: u32,
    value: u32,
}

const PARTIAL_BYTES = 8u;
const MASKED = INFINITY | SIGN;

@group(0) @binding(6) var<storage, read_write> partials: array<Partial>;

// A row's partials are adjacent, one for each column of tiles.
fn first_partial(tile: Tile, row: u32) -> u32 {
    let group = groups[tile.group];
    return group.scratch.x / PARTIAL_BYTES + (tile.batch * group.m + row) * group.clusters_n;
}

// An integer that sorts as the float does.
fn sort_key(logits: vec4u) -> vec4u {
    return select(logits | SIGN, ~logits, logits >= SIGN);
}

fn raise_peaks(peaks: vec4u, logits: vec4u) -> vec4u {
    let ordered = select(logits, INFINITY, is_nan(logits));
    return select(peaks, ordered, sort_key(ordered) > sort_key(peaks));
}

// exp(logit - peak), with zero wherever that would take arithmetic on an infinity.
fn weigh(logits: vec4u, peaks: vec4u) -> vec4f {
    let weights = exp(bitcast<vec4f>(logits) - bitcast<vec4f>(peaks));
    return select(weights, vec4f(), (logits == MASKED) | (peaks == INFINITY));
}
