// How a task reaches its operands, whose `placements` its dispatch has.
//
// Rows move in pieces of eight elements. The host writes a `Port` for each operand, named for its role, and
// `load`, `store`, `and_word` and `or_word`, which pick an operand's binding by its port.

struct Port {
    // Its index in `placements`.
    slot: u32,
    data_type: u32,
    bits: u32,
}

const PIECE = 8u;

// Up to a piece of a row.
struct Span {
    matrix: u32,
    row: u32,
    column: u32,
    count: u32,
}

fn position_at(port: Port, matrix: u32, row: u32, column: u32) -> u32 {
    let placement = dispatch.placements[port.slot];
    return placement.x + matrix * placement.y + row * placement.z + column * placement.w;
}

// One element of a list of 32-bit values.
fn entry_at(port: Port, matrix: u32, row: u32, column: u32) -> u32 {
    return load(port, position_at(port, matrix, row, column)).x;
}

fn set_entry(port: Port, matrix: u32, row: u32, column: u32, value: u32) {
    store(port, position_at(port, matrix, row, column), vec4u(value));
}

// One element of a list of any float type, as f32 bits.
fn float_at(port: Port, matrix: u32, row: u32, column: u32) -> u32 {
    return float_in(port, position_at(port, matrix, row, column));
}

fn float_in(port: Port, position: u32) -> u32 {
    return widen_scattered(load(port, position / elements_per_word(port.data_type)), vec4u(position), port.data_type).x;
}
