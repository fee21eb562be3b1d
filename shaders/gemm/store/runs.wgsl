// A D whose elements can each be written alone.
//
// A `Run` is four of them. It is a vector where writing one lane leaves the others alone, so that
// a whole run takes one access, and otherwise an array.

@group(0) @binding(ROLE_D) var<storage, read_write> d_runs: array<Run>;

fn read_element(position: u32) -> Stored {
    return d_runs[position / 4u][position % 4u];
}

fn write_element(position: u32, element: Stored) {
    d_runs[position / 4u][position % 4u] = element;
}

fn read_d(at: vec4u) -> vec4u {
    return widen_stored(vec4(read_element(at.x), read_element(at.y), read_element(at.z), read_element(at.w)));
}

fn read_whole_run(position: u32) -> vec4u {
    let run = d_runs[position / 4u];
    return widen_stored(vec4(run[0], run[1], run[2], run[3]));
}

fn store_whole_run(position: u32, values: vec4u) {
    let stored = narrow(values);
    d_runs[position / 4u] = Run(stored.x, stored.y, stored.z, stored.w);
}

// Writes the first `count` of four adjacent values, and at least one.
fn store_run(position: u32, count: u32, values: vec4u) {
    let stored = narrow(values);
    write_element(position, stored.x);
    if count > 1u {
        write_element(position + 1u, stored.y);
    }
    if count > 2u {
        write_element(position + 2u, stored.z);
    }
    if count > 3u {
        write_element(position + 3u, stored.w);
    }
}
