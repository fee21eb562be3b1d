// Sequences and sinks from the table that `tabulate.wgsl` has written and checked.

@group(0) @binding(TABLE) var<storage, read> table: array<u32>;

fn sequence_at(number: u32) -> Sequence {
    if dispatch.tiling.query_list + dispatch.tiling.key_list == NO_LIST {
        return Sequence(0u, dispatch.tiling.tokens, 0u, dispatch.tiling.capacity);
    }
    let at = record_of(number);
    return Sequence(table[at], table[at + 1u], table[at + 2u], table[at + 3u]);
}

fn sink_of(head: u32) -> u32 {
    return table[head];
}
