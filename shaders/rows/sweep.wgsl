// Measures a segment, which is a row or a block of one, and then finishes each piece of it by that measure.
//
// A TEAM of threads deals out the segment's pieces, and each holds up to HELD of them in registers. A segment
// that IS_LONG takes several such sweeps, and is read twice.

const SWEEP = TEAM * HELD * PIECE;

alias Held = array<Piece, HELD>;

// A thread's pieces in one sweep.
struct Share {
    seat: Seat,
    first_column: u32,
    end: u32,
}

fn span_in(share: Share, index: u32) -> Span {
    return span_of(share.seat, 0u, share.first_column + index * TEAM * PIECE, share.end);
}

fn take_piece(held: ptr<function, Held>, share: Share, index: u32) {
    (*held)[index] = fetch_piece(span_in(share, index));
}

fn measure_piece(held: ptr<function, Held>, total: ptr<function, u32>, index: u32) {
    *total = combine(*total, measure((*held)[index]));
}

fn finish_piece(held: ptr<function, Held>, share: Share, factor: u32, early_gains: Piece, index: u32) {
    var gains = early_gains;
    if HELD > 1u || IS_LONG {
        gains = fetch_gains(span_in(share, index));
    }
    finish(span_in(share, index), (*held)[index], factor, gains);
}

fn run(seat: Seat, thread: u32) {
    let segment_length = dispatch.settings.x;
    let segment = seat.member / TEAM;
    let first_column = segment * segment_length + thread % TEAM * PIECE;
    let end = min((segment + 1u) * segment_length, dispatch.columns);
    let sweeps = select(1u, divide_up(segment_length, SWEEP), IS_LONG);

    var held: Held;
    var own = 0u;
    // A thread with one piece has nothing else to hide the wait for these behind.
    let early_gains = fetch_gains(span_in(Share(seat, first_column, end), 0u));
    for (var sweep = 0u; sweep < sweeps; sweep++) {
        each_take_piece(&held, Share(seat, first_column + sweep * SWEEP, end));
        each_measure_piece(&held, &own);
    }
    let is_leader = thread % TEAM == 0u && seat.matrices > 0u;
    let factor = conclude(combine_team(own, thread), seat, segment, is_leader);
    for (var sweep = 0u; sweep < sweeps; sweep++) {
        let share = Share(seat, first_column + sweep * SWEEP, end);
        if IS_LONG {
            each_take_piece(&held, share);
        }
        each_finish_piece(&held, share, factor, early_gains);
    }
}
