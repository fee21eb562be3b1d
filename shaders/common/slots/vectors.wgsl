// Keeps SLOTS slots of eight f16 in vectors, from which Vulkan loads a matrix as well. Stores are then wider.

const SLOT_ENTRIES = 2u;

var<workgroup> panels: array<vec4h, SLOTS * SLOT_ENTRIES>;

fn write_slot(slot: u32, bits: vec4u) {
    panels[slot * SLOT_ENTRIES] = bitcast<vec4h>(bits.xy);
    panels[slot * SLOT_ENTRIES + 1u] = bitcast<vec4h>(bits.zw);
}

fn read_slot(slot: u32) -> vec4u {
    let at = slot * SLOT_ENTRIES;
    return vec4u(bitcast<vec2u>(panels[at]), bitcast<vec2u>(panels[at + 1u]));
}
