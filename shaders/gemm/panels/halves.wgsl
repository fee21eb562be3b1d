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

// Eight s4 as f16, in an order of K that A and B share. A nibble with its sign bit flipped, set into
// the mantissa of 1024, is 1032 plus its value.
fn widen_nibbles(word: u32) -> vec4u {
    let pairs = ((vec4u(word) >> (LANES * 4u)) & vec4u(0x000F000Fu)) ^ vec4u(0x64086408u);
    let first_four = bitcast<vec2u>(bitcast<vec4h>(pairs.xy) - 1032.0);
    return vec4u(first_four, bitcast<vec2u>(bitcast<vec4h>(pairs.zw) - 1032.0));
}

fn stash_chunk(panel: Panel, place: vec2u, chunk: vec4u) {
    let slot = slot_of(panel, place);
    if INPUT_TYPE == S4 {
        write_slot(slot, widen_nibbles(chunk.x));
        write_slot(slot + 1u, widen_nibbles(chunk.y));
        write_slot(slot + 2u, widen_nibbles(chunk.z));
        write_slot(slot + 3u, widen_nibbles(chunk.w));
    } else {
        write_slot(slot, chunk);
    }
}
