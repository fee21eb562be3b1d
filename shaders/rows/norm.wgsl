// RMSNorm, as a sweep whose measure is the sum of squares.

fn measure(piece: Piece) -> u32 {
    let low = bitcast<vec4f>(piece.low);
    let high = bitcast<vec4f>(piece.high);
    return bitcast<u32>(dot(low, low) + dot(high, high));
}

fn combine(left: u32, right: u32) -> u32 {
    return bitcast<u32>(bitcast<f32>(left) + bitcast<f32>(right));
}

fn conclude(squares: u32, seat: Seat, segment: u32, is_leader: bool) -> u32 {
    let epsilon = bitcast<f32>(dispatch.settings.y);
    return bitcast<u32>(inverseSqrt(bitcast<f32>(squares) / f32(dispatch.columns) + epsilon));
}

fn normalize_four(values: vec4u, factor: u32, gains: vec4u) -> vec4u {
    return bitcast<vec4u>(bitcast<vec4f>(values) * bitcast<f32>(factor) * bitcast<vec4f>(gains));
}

fn fetch_gains(span: Span) -> Piece {
    return read_piece(GAINS, span);
}

fn finish(span: Span, piece: Piece, factor: u32, gains: Piece) {
    let low = normalize_four(piece.low, factor, gains.low);
    write_piece(OUTPUT, span, Piece(low, normalize_four(piece.high, factor, gains.high)));
    keep_piece(span, piece);
}
