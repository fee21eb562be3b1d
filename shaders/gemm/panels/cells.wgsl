// One step of A and B in workgroup memory, for register tiles.
//
// A cell is a word that holds one f32, or four s8 along K, and a slot is four cells. `panels` holds
// A's panel and then B's, each DEPTH rows of TILE cells. Together they fill the 16 KiB that every
// device has, so an XOR swizzle takes the place of padding.

const CELL_ELEMENTS = TILE_K / DEPTH;
const CHUNK_CELLS = CHUNK_ELEMENTS / CELL_ELEMENTS;
const ROW_SLOTS = TILE / 4u;
const PANEL_SLOTS = DEPTH * ROW_SLOTS;
const SLOTS = 2u * PANEL_SLOTS;

// The swizzle spreads the threads that store one column over all the banks.
fn slot_of(panel: Panel, row: u32, column: u32) -> u32 {
    let swizzle = row / CHUNK_CELLS * (8u * CHUNK_CELLS / DEPTH);
    return u32(panel.is_b) * PANEL_SLOTS + row * ROW_SLOTS + (column ^ swizzle);
}

// Stores the four cells that come after the first `skipped` of the chunk at `place`.
fn stash_cells(panel: Panel, place: vec2u, skipped: u32, cells: vec4u) {
    let row = place.y / CELL_ELEMENTS;
    if panel.is_k_major {
        let slots = slot_of(panel, row, place.x / 4u) + (skipped + LANES) * ROW_SLOTS;
        panels[slots.x][place.x % 4u] = cells.x;
        panels[slots.y][place.x % 4u] = cells.y;
        panels[slots.z][place.x % 4u] = cells.z;
        panels[slots.w][place.x % 4u] = cells.w;
    } else {
        write_slot(slot_of(panel, row, (place.x + skipped) / 4u), cells);
    }
}

fn stash_chunk(panel: Panel, place: vec2u, chunk: vec4u) {
    stash_cells(panel, place, 0u, widen(chunk));
    if CHUNK_CELLS == 8u {
        stash_cells(panel, place, 4u, widen(chunk.zwzw));
    }
}

// Eight decoded weights, which stay f32.
fn stash_weights(place: vec2u, even: vec4f, odd: vec4f) {
    stash_cells(PANEL_B, place, 0u, bitcast<vec4u>(vec4f(even.x, odd.x, even.y, odd.y)));
    stash_cells(PANEL_B, place + vec2u(0u, 4u), 0u, bitcast<vec4u>(vec4f(even.z, odd.z, even.w, odd.w)));
}
