// Where a thread's sums lie in the carry. Each workgroup of the dispatch has a tile's worth.

// The threads that have sums. Those of a low strip are fewer.
const HOLDERS = TILE_HEIGHT * TILE / (16u * BLOCKS * BLOCKS);

// Of a block's four rows. Neighbouring threads have neighbouring places.
fn places_in_carry(rank: u32, thread: u32, block: u32) -> vec4u {
    return ((rank * BLOCKS * BLOCKS + block) * 4u + LANES) * HOLDERS + thread;
}

fn add_sums(left: vec4u, right: vec4u) -> vec4u {
    return select(bitcast<vec4u>(bitcast<vec4f>(left) + bitcast<vec4f>(right)), left + right, INPUT_TYPE == S4);
}

fn add_blocks(left: Block, right: Block) -> Block {
    return Block(
        add_sums(left[0], right[0]),
        add_sums(left[1], right[1]),
        add_sums(left[2], right[2]),
        add_sums(left[3], right[3]),
    );
}

fn read_carried(at: vec4u) -> Block {
    return Block(carry[at.x], carry[at.y], carry[at.z], carry[at.w]);
}
