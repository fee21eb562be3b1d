// Brings a tile's gates and their ups together.

fn gate_block(gates: Block, ups: Block) -> Block {
    return Block(
        gate_four(gates[0], ups[0]),
        gate_four(gates[1], ups[1]),
        gate_four(gates[2], ups[2]),
        gate_four(gates[3], ups[3]),
    );
}

// A thread that has ups leaves them in these slots, for the one that has their gates.
fn leave_ups(slots: vec4u, ups: Block) {
    write_slot(slots.x, ups[0]);
    write_slot(slots.y, ups[1]);
    write_slot(slots.z, ups[2]);
    write_slot(slots.w, ups[3]);
}

fn take_ups(slots: vec4u) -> Block {
    return Block(read_slot(slots.x), read_slot(slots.y), read_slot(slots.z), read_slot(slots.w));
}
