// Reads a slice of a row of A with one load.

@group(0) @binding(ROLE_A) var<storage, read> a_slices: array<vec4u>;

struct Inputs {
    place: u32,
    mask: vec4u,
}

fn locate_inputs(tile: Tile, place: u32, mask: vec4u) -> Inputs {
    return Inputs(place, mask);
}

fn read_inputs(row_start: u32, inputs: Inputs) -> vec4u {
    return a_slices[(row_start + inputs.place) / SLICE_ELEMENTS] & inputs.mask;
}
