// The entry point of every task: each thread finds its row and hands it to `run`.

// A run of consecutive threads, out of those that cover some rows of some matrices.
struct Dispatch {
    first_thread: u32,
    end_thread: u32,
    matrices: u32,
    rows: u32,
    columns: u32,
    threads_per_row: u32,
    // How many consecutive matrices each thread takes its row of.
    matrices_per_thread: u32,
    // Whether the next threads take the next matrices, which lie closer than the next rows.
    matrices_first: u32,
    // The number of the first of these rows, and the rows of an operand that is bound whole.
    first_row: u32,
    whole_rows: u32,
    // The rows, or the threads' sets of matrices, whichever come first.
    lines_per_lap: u32,
    // What these mean is the task's own business.
    settings: vec4u,
    // Each operand's first position, and its strides between matrices, rows and columns.
    placements: array<vec4u, MOST_OPERANDS>,
}

@group(0) @binding(0) var<uniform> dispatch: Dispatch;

// What a thread works on: one row of `matrices` matrices. One past the dispatch's end has none.
struct Seat {
    matrix: u32,
    matrices: u32,
    row: u32,
    // Its place among the row's threads.
    member: u32,
}

// The piece from `column` on, as far as it lies before `end`. An empty one stays at the row's start.
fn span_of(seat: Seat, nth_matrix: u32, column: u32, end: u32) -> Span {
    let has_matrix = nth_matrix < seat.matrices;
    let is_inside = has_matrix && column < end;
    let matrix = seat.matrix + select(0u, nth_matrix, has_matrix);
    return Span(matrix, seat.row, select(0u, column, is_inside), select(0u, min(end - column, PIECE), is_inside));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(num_workgroups) grid: vec3u, member: Member) {
    let thread = enrol(member);
    let wanted = dispatch.first_thread + (workgroup.y * grid.x + workgroup.x) * THREADS + thread;
    let rank = min(wanted, dispatch.end_thread - 1u);
    let line = divide(rank, dispatch.threads_per_row);

    let matrices_first = dispatch.matrices_first != 0u;
    let lap = divide(line.quotient, dispatch.lines_per_lap);
    let place = vec2u(lap.remainder, lap.quotient);
    let matrix = select(place.y, place.x, matrices_first) * dispatch.matrices_per_thread;
    let matrices = select(0u, min(dispatch.matrices - matrix, dispatch.matrices_per_thread), wanted == rank);
    run(Seat(matrix, matrices, select(place.x, place.y, matrices_first), line.remainder), thread);
}
