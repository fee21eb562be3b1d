// Brings a tile's gates and their ups together.

fn gate_block(gates: Block, ups: Block) -> Block {
    return Block(
        gate_four(gates[0], ups[0]),
        gate_four(gates[1], ups[1]),
        gate_four(gates[2], ups[2]),
        gate_four(gates[3], ups[3]),
    );
}
