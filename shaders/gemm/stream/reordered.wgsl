// Gathers a slice of a row of A that starts anywhere, in the weights' order if there is one.

@group(0) @binding(ROLE_A) var<storage, read> a_words: array<u32>;

fn locate_inputs(tile: Tile, place: u32, mask: vec4u) -> Inputs {
    return inputs_at(tile, place);
}

fn read_inputs(row_start: u32, inputs: Inputs) -> vec4u {
    return gather_inputs(row_start, inputs);
}
