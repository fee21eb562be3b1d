// Rotary embedding, in place.
//
// A thread takes eight pairs of one token, in up to HEADS heads that share their angles. The pairs lie in two
// pieces, one from each half of the columns that are turned, whichever columns make a pair.

struct Halves {
    early: Piece,
    late: Piece,
}

alias Heads = array<Halves, HEADS>;

fn early_span(seat: Seat, head: u32) -> Span {
    let pairs = dispatch.settings.x;
    return span_of(seat, head, seat.member * PIECE, select(pairs, 2u * pairs, PAIRS_NEIGHBOURS));
}

fn late_span(seat: Seat, head: u32) -> Span {
    let pairs = dispatch.settings.x;
    let middle = select(pairs, dispatch.threads_per_row * PIECE, PAIRS_NEIGHBOURS);
    return span_of(seat, head, middle + seat.member * PIECE, 2u * pairs);
}

// For four pairs. Those past the last repeat it.
fn turn_from(seat: Seat, first_pair: u32) -> Turn {
    let position = f32(bitcast<i32>(entry_at(POSITIONS, seat.matrix, seat.row, 0u)));
    let at = position_at(FREQUENCIES, seat.matrix, 0u, 0u) + min(first_pair + LANES, vec4u(dispatch.settings.x - 1u));
    let low = vec2u(load(FREQUENCIES, at.x).x, load(FREQUENCIES, at.y).x);
    let high = vec2u(load(FREQUENCIES, at.z).x, load(FREQUENCIES, at.w).x);
    return turn_of(bitcast<vec4u>(position * bitcast<vec4f>(vec4u(low, high))));
}

// Four pairs, with their first members in `low` and their second in `high`.
fn turned(firsts: vec4u, seconds: vec4u, turn: Turn) -> Piece {
    let u = bitcast<vec4f>(firsts);
    let v = bitcast<vec4f>(seconds);
    return Piece(bitcast<vec4u>(u * turn.cosines - v * turn.sines), bitcast<vec4u>(u * turn.sines + v * turn.cosines));
}

fn turn_neighbours(piece: Piece, turn: Turn) -> Piece {
    let pairs = turned(vec4u(piece.low.xz, piece.high.xz), vec4u(piece.low.yw, piece.high.yw), turn);
    return Piece(vec4u(pairs.low.xy, pairs.high.xy).xzyw, vec4u(pairs.low.zw, pairs.high.zw).xzyw);
}

fn turn_halves(halves: Halves, first: Turn, second: Turn) -> Halves {
    if PAIRS_NEIGHBOURS {
        return Halves(turn_neighbours(halves.early, first), turn_neighbours(halves.late, second));
    }
    let low = turned(halves.early.low, halves.late.low, first);
    let high = turned(halves.early.high, halves.late.high, second);
    return Halves(Piece(low.low, high.low), Piece(low.high, high.high));
}

fn read_head(heads: ptr<function, Heads>, seat: Seat, head: u32) {
    (*heads)[head] = Halves(read_piece(OUTPUT, early_span(seat, head)), read_piece(OUTPUT, late_span(seat, head)));
}

fn write_head(heads: ptr<function, Heads>, seat: Seat, first: Turn, second: Turn, head: u32) {
    if head < seat.matrices {
        let halves = turn_halves((*heads)[head], first, second);
        write_piece(OUTPUT, early_span(seat, head), halves.early);
        write_piece(OUTPUT, late_span(seat, head), halves.late);
    }
}

fn run(seat: Seat, thread: u32) {
    // All are read before any is written, so that the reads overlap.
    var heads: Heads;
    each_read_head(&heads, seat);
    let columns = vec2u(early_span(seat, 0u).column, late_span(seat, 0u).column);
    let pairs = select(columns.x + vec2u(0u, 4u), columns / 2u, PAIRS_NEIGHBOURS);
    each_write_head(&heads, seat, turn_from(seat, pairs.x), turn_from(seat, pairs.y));
}
