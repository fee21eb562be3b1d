// Combines a measure of each of a TEAM of threads in a fixed order, through a word of workgroup memory for each.

// So many of a team each combine a share of its measures.
const GATHERERS = min(TEAM, 16u);

var<workgroup> measures: array<u32, THREADS>;

fn combine_slots(first: u32, spacing: u32, count: u32) -> u32 {
    var total = 0u;
    for (var index = 0u; index < count; index++) {
        total = combine(total, measures[first + index * spacing]);
    }
    return total;
}

// Every thread of the workgroup must call it.
fn combine_team(own: u32, thread: u32) -> u32 {
    measures[thread] = own;
    workgroupBarrier();
    if TEAM > GATHERERS {
        if thread % TEAM < GATHERERS {
            measures[thread] = combine_slots(thread, GATHERERS, TEAM / GATHERERS);
        }
        workgroupBarrier();
    }
    return combine_slots(thread / TEAM * TEAM, 1u, GATHERERS);
}
