// Routes by logits that are an operand.

// Experts past the last repeat it.
fn logit_of(seat: Seat, expert: u32) -> u32 {
    return float_at(INPUT, seat.matrix, seat.row, min(expert, dispatch.settings.x - 1u));
}

fn run(seat: Seat, thread: u32) {
    choose(seat, thread);
}
