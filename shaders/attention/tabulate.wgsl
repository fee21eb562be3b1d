// Checks the lists, and copies them and the sinks to one table, which leaves the other passes enough bindings.
//
// Each sequence has a workgroup. One more takes the sinks, and the queries that follow the last end.

@group(0) @binding(TABLE) var<storage, read_write> table: array<u32>;

// A sequence's first token and its number of them, with a 1 if its entries are in range. Else it has none.
fn tokens_of(port: Port, list: u32, sequence: u32, capacity: u32) -> vec3u {
    if list == NO_LIST {
        return vec3u(0u, capacity, 1u);
    }
    var start = 0u;
    if list == ENDS && sequence > 0u {
        start = entry_at(port, 0u, sequence - 1u, 0u);
    }
    var end = capacity;
    if sequence < dispatch.tiling.sequences {
        end = entry_at(port, 0u, sequence, 0u);
    }
    let is_good = start <= end && end <= capacity;
    return vec3u(min(start, capacity), select(vec2u(), vec2u(end - start, 1u), is_good));
}

fn record(number: u32, sequence: Sequence) {
    let at = record_of(number);
    table[at] = sequence.first_query;
    table[at + 1u] = sequence.queries;
    table[at + 2u] = sequence.first_key;
    table[at + 3u] = sequence.keys;
}

fn check_pages(number: u32, sequence: Sequence, thread: u32) {
    let size = dispatch.tiling.page_size;
    for (var page = seen_by(sequence, 0u).x / size + thread; page < divide_up(sequence.keys, size); page += THREADS) {
        if entry_at(PAGES, 0u, number, page) >= dispatch.tiling.pages {
            refuse(BAD_PAGE, number);
        }
    }
}

fn run(number: u32, thread: u32) {
    let tiling = dispatch.tiling;
    if number == tiling.sequences {
        for (var head = thread; HAS_SINKS && head < tiling.key_heads * tiling.group; head += THREADS) {
            table[head] = float_at(SINKS, 0u, 0u, head);
        }
        if tiling.query_list == ENDS && thread == 0u {
            record(number, Sequence(tokens_of(QUERY_LENGTHS, ENDS, number, tiling.tokens).x, 0u, 0u, 0u));
        }
        return;
    }
    let queries = tokens_of(QUERY_LENGTHS, tiling.query_list, number, tiling.tokens);
    let keys = tokens_of(KEY_LENGTHS, tiling.key_list, number, tiling.capacity);
    let is_good = queries.z + keys.z == 2u && has_room(queries.y, keys.y);
    let sequence = Sequence(queries.x, queries.y, keys.x, select(0u, keys.y, is_good));
    if thread == 0u {
        record(number, sequence);
        if !is_good {
            refuse(BAD_LENGTH, number);
        }
    }
    if HAS_PAGES && sequence.queries > 0u {
        check_pages(number, sequence, thread);
    }
}
