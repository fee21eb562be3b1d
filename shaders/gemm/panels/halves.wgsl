// One step of A and B in workgroup memory, as f16 for cooperative matrices.
//
// A panel keeps its operand's layout, since a matrix loads from either. A slot is 16 bytes, and one
// slot of padding after each line puts the lines that are read together in different banks.

const SLOT_HALVES = 8u;
const A_SLOTS = TILE_M * TILE_K / SLOT_HALVES + select(TILE_K, TILE_M, A_IS_K_MAJOR);
const B_SLOTS = TILE_N * TILE_K / SLOT_HALVES + select(TILE_K, TILE_N, B_IS_K_MAJOR);
const SLOTS = A_SLOTS + B_SLOTS;

// The slots from one line to the next.
fn pitch_of(panel: Panel) -> u32 {
    return along_lines(panel, vec2u(panel.extent, TILE_K)).x / SLOT_HALVES + 1u;
}

fn slot_of(panel: Panel, place: vec2u) -> u32 {
    let at = along_lines(panel, place);
    return u32(panel.is_b) * A_SLOTS + at.y * pitch_of(panel) + at.x / SLOT_HALVES;
}

// A slot, from the even and the odd of its places.
fn round_to_slot(even: vec4f, odd: vec4f) -> vec4u {
    let first_four = bitcast<vec2u>(vec4h(vec4f(even.x, odd.x, even.y, odd.y)));
    return vec4u(first_four, bitcast<vec2u>(vec4h(vec4f(even.z, odd.z, even.w, odd.w))));
}
