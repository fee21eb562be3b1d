// The running softmax, and how a piece of a row ends: as output, or as a part that a later pass merges.
//
// WGSL lets a compiler assume that no float is infinite, so the peak of no logits is the least finite one.

const NO_PEAK = -3.4028234e38;
const MINUS_INFINITY = 0xFF800000u;
// Its exponential is 0.
const FAR_BELOW = -200.0;

// Eight columns of a row's weighted values, with the peak and the total of their weights.
struct Weighted {
    low: vec4f,
    high: vec4f,
    peak: f32,
    total: f32,
}

// Of logits that are no higher than their peaks.
fn weights_of(logits: vec4f, peaks: vec4f) -> vec4f {
    let exponents = logits - peaks;
    return exp(select(exponents, vec4f(FAR_BELOW), exponents < vec4f(FAR_BELOW)));
}

fn merged(one: Weighted, other: Weighted) -> Weighted {
    let peak = max(one.peak, other.peak);
    let weights = weights_of(vec4f(one.peak, other.peak, peak, peak), vec4f(peak));
    return Weighted(
        weights.x * one.low + weights.y * other.low,
        weights.x * one.high + weights.y * other.high,
        peak,
        weights.x * one.total + weights.y * other.total,
    );
}

fn finish_piece(tile: Tile, row: u32, piece: u32, of_keys: Weighted) {
    let seat = seat_at(tile, row);
    var whole = of_keys;
    if HAS_SINKS && sink_of(seat.head) != MINUS_INFINITY {
        whole = merged(whole, Weighted(vec4f(), vec4f(), bitcast<f32>(sink_of(seat.head)), 1.0));
    }
    var means = Piece();
    var logsumexp = MINUS_INFINITY;
    if seat.is_live && bitcast<u32>(whole.total) != 0u {
        means = Piece(bitcast<vec4u>(whole.low / whole.total), bitcast<vec4u>(whole.high / whole.total));
        logsumexp = bitcast<u32>(whole.peak + log(whole.total));
    }
    write_piece(OUTPUT, piece_of(OUTPUT, vec2u(tile.matrix, seat.row), seat.head, piece), means);
    if HAS_LOG_SUM_EXP && piece == 0u {
        set_entry(LOG_SUM_EXP, tile.matrix, seat.head, seat.row, logsumexp);
    }
}

// A part's row is vectors of four words: its columns, and then one with the peak and the total. Returns the
// first of a piece's, and that last one. The parts of all tiles are counted in turn.
fn vectors_of(part: u32, row: u32, piece: u32) -> vec2u {
    let columns = dispatch.tiling.size / 4u;
    return (part * dispatch.tiling.tile_rows + row) * (columns + 1u) + vec2u(2u * piece, columns);
}
