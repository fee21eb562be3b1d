// Routes by logits that it makes itself, from tokens of COLUMNS and a router.
//
// A workgroup makes one logit, posts it on the token's line of the board, and counts itself in. The last to arrive
// takes all the logits and chooses. That leaves the board as it was found: all zeros.
//
// WGSL does not order the atomics of different workgroups, so a logit may show later than its count. It is therefore
// posted as a word that is never zero. The wait for it ends, since its workgroup has nothing more to do.

// A line has a word for each expert, and then the count.
@group(0) @binding(BOARD) var<storage, read_write> board: array<atomic<u32>>;

var<workgroup> earlier_arrivals: u32;

fn place_on_board(seat: Seat, word: u32) -> u32 {
    return seat.row * (dispatch.settings.x + 1u) + word;
}

// Experts past the last have NaN.
fn logit_of(seat: Seat, expert: u32) -> u32 {
    var posted = 0u;
    while posted == 0u && expert < dispatch.settings.x {
        posted = atomicExchange(&board[place_on_board(seat, expert)], 0u);
    }
    return ~posted;
}

fn share_of_logit(seat: Seat, expert: u32, thread: u32) -> f32 {
    var sums = vec4f();
    for (var column = thread * PIECE; column < COLUMNS; column += THREADS * PIECE) {
        let span = span_of(seat, 0u, column, COLUMNS);
        let inputs = read_piece(INPUT, span);
        let weights = read_piece(ROUTER, Span(0u, expert, span.column, span.count));
        sums = fma(bitcast<vec4f>(inputs.low), bitcast<vec4f>(weights.low), sums);
        sums = fma(bitcast<vec4f>(inputs.high), bitcast<vec4f>(weights.high), sums);
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}

fn run(seat: Seat, thread: u32) {
    let experts = dispatch.settings.x;
    let expert = seat.member / THREADS;
    let logit = sum_team(share_of_logit(seat, expert, thread), thread);
    if thread == 0u {
        earlier_arrivals = experts;
        if seat.matrices > 0u {
            // The only logit whose complement is zero is a NaN, and so is its neighbour.
            atomicStore(&board[place_on_board(seat, expert)], max(~bitcast<u32>(logit), 1u));
            earlier_arrivals = atomicAdd(&board[place_on_board(seat, experts)], 1u);
        }
    }
    if workgroupUniformLoad(&earlier_arrivals) == experts - 1u {
        if thread == 0u {
            atomicStore(&board[place_on_board(seat, experts)], 0u);
        }
        choose(seat, thread);
    }
}
