// Sequences with no sinks, and no list but the keys' lengths. Reading those where they lie saves a dispatch.

fn length_of(number: u32) -> u32 {
    return select(dispatch.tiling.capacity, entry_at(KEY_LENGTHS, 0u, number, 0u), HAS_KEY_LENGTHS);
}

fn is_in_range(keys: u32) -> bool {
    return keys <= dispatch.tiling.capacity && !(HAS_CACHED_KEYS && keys < dispatch.tiling.tokens);
}

fn sequence_at(number: u32) -> Sequence {
    let keys = length_of(number);
    return Sequence(0u, dispatch.tiling.tokens, 0u, select(0u, keys, is_in_range(keys)));
}

fn sink_of(head: u32) -> u32 {
    return 0u;
}

fn check_sequence(number: u32) {
    if HAS_KEY_LENGTHS && number < dispatch.tiling.sequences && !is_in_range(length_of(number)) {
        refuse(BAD_LENGTH, number);
    }
}
