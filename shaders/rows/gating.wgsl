// Applies a gate. A thread makes one piece of the output.

fn run(seat: Seat, thread: u32) {
    let span = span_of(seat, 0u, seat.member * PIECE, dispatch.columns);
    let pairs = read_pairs(seat, span);
    write_piece(OUTPUT, span, Piece(gate_four(pairs[0], pairs[2]), gate_four(pairs[1], pairs[3])));
}
