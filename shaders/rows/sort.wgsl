// Sorts slots by their experts. Each local expert has a workgroup, and one more takes all other slots. The settings
// are the slots of a token, and the first and the number of the experts.
//
// Each thread takes a run of tokens. It counts their slots that are the expert's or come before them, adds up the
// other threads' counts, and so knows where its own go. No workgroup needs anything of another.

// Each thread's count of the slots of earlier experts, and of this one. Then the same for each LINE of threads.
var<workgroup> counts: array<vec2u, THREADS>;
var<workgroup> line_counts: array<vec2u, LINE>;
const LINE = 16u;

fn bucket_of(token: u32, slot: u32) -> u32 {
    return min(entry_at(IDS, 0u, token, slot) - dispatch.settings.y, dispatch.settings.z);
}

// The first row of this thread's slots. Every thread of the workgroup must call it.
fn first_row_of(own: vec2u, thread: u32) -> u32 {
    counts[thread] = own;
    workgroupBarrier();
    if thread < LINE {
        var line = vec2u();
        for (var other = 0u; other < LINE; other++) {
            line += counts[thread * LINE + other];
        }
        line_counts[thread] = line;
    }
    workgroupBarrier();
    var row = 0u;
    for (var other = 0u; other < LINE; other++) {
        row += line_counts[other].x + select(0u, line_counts[other].y, other < thread / LINE);
        row += select(0u, counts[thread / LINE * LINE + other].y, other < thread % LINE);
    }
    return row;
}

fn run(seat: Seat, thread: u32) {
    let bucket = seat.member / THREADS;
    let is_local = bucket < dispatch.settings.z;
    let share = divide_up(dispatch.whole_rows, THREADS);
    let tokens = min(vec2u(thread, thread + 1u) * share, vec2u(dispatch.whole_rows));
    var own = vec2u();
    for (var token = tokens.x; token < tokens.y; token++) {
        for (var slot = 0u; slot < dispatch.settings.x; slot++) {
            let found = bucket_of(token, slot);
            own += vec2u(u32(found < bucket), u32(found == bucket));
        }
    }
    var row = first_row_of(own, thread);
    if seat.matrices == 0u {
        return;
    }
    let end = row + own.y;
    for (var token = tokens.x; token < tokens.y && row < end; token++) {
        for (var slot = 0u; slot < dispatch.settings.x; slot++) {
            if bucket_of(token, slot) == bucket {
                set_entry(OUTPUT, 0u, token, slot, select(~0u, row, is_local));
                set_entry(OUTPUT_ROWS, 0u, row, 0u, select(~0u, token, is_local));
                row++;
            }
        }
    }
    if is_local && thread == THREADS - 1u {
        set_entry(OUTPUT_ENDS, 0u, 0u, bucket, end);
    }
}
