// Copies the rows that a list names. A thread takes up to HELD pieces of one, which it never widens.

alias Held = array<Piece, HELD>;

fn span_at(seat: Seat, index: u32) -> Span {
    return span_of(seat, 0u, (index * dispatch.threads_per_row + seat.member) * PIECE, dispatch.columns);
}

fn take_piece(held: ptr<function, Held>, seat: Seat, source: u32, index: u32) {
    let own = span_at(seat, index);
    let is_inside = source < dispatch.whole_rows;
    (*held)[index] = read_bits(INPUT, Span(0u, select(0u, source, is_inside), own.column, select(0u, own.count, is_inside)));
}

fn put_piece(held: ptr<function, Held>, seat: Seat, index: u32) {
    write_bits(OUTPUT, span_at(seat, index), (*held)[index]);
}

fn run(seat: Seat, thread: u32) {
    let source = entry_at(ROWS, 0u, seat.row, 0u);
    if source >= dispatch.whole_rows && source < SIGN.x && seat.member == 0u {
        refuse(BAD_ROW, dispatch.first_row + seat.row);
    }
    var held: Held;
    each_take_piece(&held, seat, source);
    each_put_piece(&held, seat);
}
