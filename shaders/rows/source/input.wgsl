// Sweeps the input as it is.

fn fetch_piece(span: Span) -> Piece {
    return read_piece(INPUT, span);
}

fn keep_piece(span: Span, piece: Piece) {}
