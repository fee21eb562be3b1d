// Keeps SLOTS slots of eight f16 in scalars, since Metal moves a matrix only through a pointer to its own type.

const SLOT_ENTRIES = 8u;

var<workgroup> panels: array<f16, SLOTS * SLOT_ENTRIES>;

fn write_halves(at: u32, halves: vec4h) {
    panels[at] = halves.x;
    panels[at + 1u] = halves.y;
    panels[at + 2u] = halves.z;
    panels[at + 3u] = halves.w;
}

fn read_halves(at: u32) -> vec2u {
    return bitcast<vec2u>(vec4h(panels[at], panels[at + 1u], panels[at + 2u], panels[at + 3u]));
}

fn write_slot(slot: u32, bits: vec4u) {
    write_halves(slot * SLOT_ENTRIES, bitcast<vec4h>(bits.xy));
    write_halves(slot * SLOT_ENTRIES + 4u, bitcast<vec4h>(bits.zw));
}

fn read_slot(slot: u32) -> vec4u {
    return vec4u(read_halves(slot * SLOT_ENTRIES), read_halves(slot * SLOT_ENTRIES + 4u));
}
