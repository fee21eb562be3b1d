// What every pass of attention is told. Each workgroup calls `run` with its number.

// See `backends/attention.rs`.
struct Tiling {
    sequences: u32,
    tokens: u32,
    capacity: u32,
    query_list: u32,
    key_list: u32,
    page_size: u32,
    pages: u32,
    key_heads: u32,
    group: u32,
    size: u32,
    window: u32,
    scale: f32,
    softcap: f32,
    tile_rows: u32,
    blocks: u32,
    parts: u32,
}

struct Dispatch {
    tiling: Tiling,
    // Each operand's first position, and its strides between matrices, rows, and heads or else columns.
    placements: array<vec4u, MOST_OPERANDS>,
    first_workgroup: u32,
    end_workgroup: u32,
}

@group(0) @binding(0) var<uniform> dispatch: Dispatch;

const NO_LIST = 0u;
const ENDS = 2u;

// Where a sequence's queries and keys start in their matrices, and how many it has.
struct Sequence {
    first_query: u32,
    queries: u32,
    first_key: u32,
    keys: u32,
}

// The table starts with a sink for each head. Each sequence then has four words.
fn record_of(sequence: u32) -> u32 {
    return MOST_HEADS + 4u * sequence;
}

// The first and the end of the keys that a query sees, counted from its sequence's first.
fn seen_by(sequence: Sequence, query: u32) -> vec2u {
    let window = dispatch.tiling.window;
    if window == 0u {
        return vec2u(0u, sequence.keys);
    }
    let end = max(query + 1u + sequence.keys, sequence.queries) - sequence.queries;
    return vec2u(max(end, window) - window, end);
}

// Whether a sequence's keys are enough for what it appends.
fn has_room(queries: u32, keys: u32) -> bool {
    return !HAS_CACHED_KEYS || keys >= queries;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(num_workgroups) grid: vec3u, member: Member) {
    let thread = enrol(member);
    let number = dispatch.first_workgroup + workgroup.y * grid.x + workgroup.x;
    if number < dispatch.end_workgroup {
        run(number, thread);
    }
}
