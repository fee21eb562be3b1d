// Gates and ups that take turns in one matrix.

// A piece of gates, and then one of ups.
fn read_pairs(seat: Seat, span: Span) -> Block {
    let early = read_piece(INPUT, span_of(seat, 0u, 2u * span.column, 2u * dispatch.columns));
    let late = read_piece(INPUT, span_of(seat, 0u, 2u * span.column + PIECE, 2u * dispatch.columns));
    return Block(
        vec4u(early.low.xz, early.high.xz),
        vec4u(late.low.xz, late.high.xz),
        vec4u(early.low.yw, early.high.yw),
        vec4u(late.low.yw, late.high.yw),
    );
}
