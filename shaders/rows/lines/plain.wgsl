// Weights that are a matrix of floats.

fn read_weights(span: Span) -> Piece {
    return read_piece(INPUT, span);
}
