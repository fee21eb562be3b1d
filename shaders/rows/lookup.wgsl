// Writes the rows of weights that a list names, times a scale. A thread takes one piece.

fn scale_four(values: vec4u) -> vec4u {
    return bitcast<vec4u>(bitcast<vec4f>(values) * bitcast<f32>(dispatch.settings.x));
}

fn run(seat: Seat, thread: u32) {
    let span = span_of(seat, 0u, seat.member * PIECE, dispatch.columns);
    let output = entry_at(ROWS, 0u, seat.row, 0u);
    var piece = Piece();
    if output < dispatch.whole_rows {
        piece = read_weights(Span(0u, output, span.column, span.count));
    } else if output < SIGN.x && seat.member == 0u {
        refuse(BAD_ROW, dispatch.first_row + seat.row);
    }
    write_piece(OUTPUT, span, Piece(scale_four(piece.low), scale_four(piece.high)));
}
