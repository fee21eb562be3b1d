// Moves a piece with one access, or two of f32. Every span is whole or empty, and starts where an access does.

fn unit_of(port: Port, position: u32) -> u32 {
    return position / min(PIECE, 128u / port.bits);
}

// An empty span gives zeros.
fn read_bits(port: Port, span: Span) -> Piece {
    let unit = unit_of(port, start_of(port, span));
    let words = select(vec4u(), load(port, unit), span.count > 0u);
    if port.data_type == F32 {
        return Piece(words, select(vec4u(), load(port, unit + 1u), span.count > 0u));
    }
    return Piece(words, vec4u());
}

fn write_packed(port: Port, position: u32, count: u32, words: vec4u) {
    if count > 0u {
        store(port, unit_of(port, position), words);
    }
}
