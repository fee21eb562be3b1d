// Gates and ups in matrices of their own.

// A piece of gates, and then one of ups.
fn read_pairs(seat: Seat, span: Span) -> Block {
    let gates = read_piece(INPUT, span);
    let ups = read_piece(UPS, span);
    return Block(gates.low, gates.high, ups.low, ups.high);
}
