// Adds up each token's experts in the order of its slots. A thread makes one piece of a token's sum, and reads
// HELD slots' pieces at a time. The settings are the slots of a token, and the first, the number and the total of
// the experts.

struct Term {
    piece: Piece,
    share: f32,
}

alias Terms = array<Term, HELD>;

fn take_term(terms: ptr<function, Terms>, seat: Seat, span: Span, first_slot: u32, index: u32) {
    let top = dispatch.settings.x;
    let slot = min(first_slot + index, top - 1u);
    let id = entry_at(IDS, 0u, seat.row, slot);
    if id + 1u > dispatch.settings.w && seat.member == 0u {
        refuse(BAD_EXPERT, dispatch.first_row + seat.row);
    }
    var row = (dispatch.first_row + seat.row) * top + slot;
    if IS_SORTED {
        row = entry_at(SORTED, 0u, seat.row, slot);
    }
    let counts = first_slot + index < top && id - dispatch.settings.y < dispatch.settings.z && row < dispatch.whole_rows;
    // An unsorted row is read whatever its id, so as not to wait for that.
    let is_read = select(row < dispatch.whole_rows, counts, IS_SORTED);
    let read = read_piece(INPUT, Span(0u, select(0u, row, is_read), span.column, span.count));
    let piece = Piece(select(vec4u(), read.low, counts), select(vec4u(), read.high, counts));
    (*terms)[index] = Term(piece, bitcast<f32>(select(0u, float_at(SHARES, 0u, seat.row, slot), counts)));
}

fn add_piece(sums: ptr<function, mat2x4f>, piece: Piece, share: f32) {
    *sums = mat2x4f(
        fma(bitcast<vec4f>(piece.low), vec4f(share), (*sums)[0]),
        fma(bitcast<vec4f>(piece.high), vec4f(share), (*sums)[1]),
    );
}

fn add_term(sums: ptr<function, mat2x4f>, terms: ptr<function, Terms>, index: u32) {
    add_piece(sums, (*terms)[index].piece, (*terms)[index].share);
}

fn run(seat: Seat, thread: u32) {
    let span = span_of(seat, 0u, seat.member * PIECE, dispatch.columns);
    var added = Piece();
    if ADDS {
        added = read_piece(ADDED, span);
    }
    var sums = mat2x4f();
    for (var slot = 0u; slot < dispatch.settings.x; slot += HELD) {
        var terms: Terms;
        each_take_term(&terms, seat, span, slot);
        each_add_term(&sums, &terms);
    }
    if ADDS {
        add_piece(&sums, added, 1.0);
    }
    write_piece(OUTPUT, span, Piece(bitcast<vec4u>(sums[0]), bitcast<vec4u>(sums[1])));
}
