// Eight floats of a row, as f32 bits, on their way from and to an operand of any float type.
//
// `read_bits` and `write_bits` move them as they are stored, with 16-bit ones all in `low`.

struct Piece {
    low: vec4u,
    high: vec4u,
}

// Where a span starts in an operand whose rows are contiguous.
fn start_of(port: Port, span: Span) -> u32 {
    return position_at(port, span.matrix, span.row, 0u) + span.column;
}

fn widen_piece(words: vec4u, data_type: u32) -> Piece {
    return Piece(widen_pairs(words.xy, data_type), widen_pairs(words.zw, data_type));
}

fn narrow_piece(piece: Piece, data_type: u32) -> vec4u {
    if data_type == F16 {
        return vec4u(pack_f16(piece.low), pack_f16(piece.high));
    }
    return vec4u(pair_up(narrow_to_bf16(piece.low)), pair_up(narrow_to_bf16(piece.high)));
}

// What follows the span reads as zeros.
fn read_piece(port: Port, span: Span) -> Piece {
    let stored = read_bits(port, span);
    if port.data_type == F32 {
        return stored;
    }
    return widen_piece(stored.low, port.data_type);
}

fn write_bits(port: Port, span: Span, stored: Piece) {
    let start = start_of(port, span);
    if port.data_type == F32 {
        write_packed(port, start, min(span.count, 4u), stored.low);
        write_packed(port, start + 4u, max(span.count, 4u) - 4u, stored.high);
    } else {
        write_packed(port, start, span.count, stored.low);
    }
}

fn write_piece(port: Port, span: Span, piece: Piece) {
    if port.data_type == F32 {
        write_bits(port, span, piece);
    } else {
        write_bits(port, span, Piece(narrow_piece(piece, port.data_type), vec4u()));
    }
}
