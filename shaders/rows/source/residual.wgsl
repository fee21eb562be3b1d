// Sweeps the sum of the input and the residual, as the residual will hold it.
//
// It is stored only with the result, so a long row's second sweep finds the same addends.

fn add_four(left: vec4u, right: vec4u) -> vec4u {
    return bitcast<vec4u>(bitcast<vec4f>(left) + bitcast<vec4f>(right));
}

// By hand, since a compiler may drop a native conversion to f16 that is undone at once.
fn round_four(values: vec4u) -> vec2u {
    return pair_up(select(narrow_to_bf16(values), narrow_to_f16(values), RESIDUAL.data_type == F16));
}

fn fetch_piece(span: Span) -> Piece {
    let input = read_piece(INPUT, span);
    let residual = read_piece(RESIDUAL, span);
    let sum = Piece(add_four(residual.low, input.low), add_four(residual.high, input.high));
    if RESIDUAL.data_type == F32 {
        return sum;
    }
    return widen_piece(vec4u(round_four(sum.low), round_four(sum.high)), RESIDUAL.data_type);
}

fn keep_piece(span: Span, piece: Piece) {
    write_piece(RESIDUAL, span, piece);
}
