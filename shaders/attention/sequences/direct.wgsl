// Sequences with no sinks, and no list but the keys' lengths. Reading those where they lie saves a dispatch.

fn sequence_at(number: u32) -> Sequence {
    let tiling = dispatch.tiling;
    let keys = select(tiling.capacity, entry_at(KEY_LENGTHS, 0u, number, 0u), HAS_KEY_LENGTHS);
    let is_good = keys <= tiling.capacity && has_room(tiling.tokens, keys);
    if HAS_KEY_LENGTHS && !is_good {
        refuse(BAD_LENGTH, number);
    }
    return Sequence(0u, tiling.tokens, 0u, select(0u, keys, is_good));
}

fn sink_of(head: u32) -> u32 {
    return 0u;
}
