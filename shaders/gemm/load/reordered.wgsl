// Reads activations an element at a time, as reordered weights need them.

@group(0) @binding(ROLE_WEIGHT_ORDER) var<storage, read> weight_order: array<u32>;

const PADDING = vec4u(0xFFFFFFFFu);

// The columns of A that the places of a chunk multiply, or PADDING. A chunk of f32 has only the first four.
struct Inputs {
    first: vec4u,
    second: vec4u,
}

fn inputs_at(tile: Tile, first_place: u32) -> Inputs {
    return Inputs(four_inputs(tile, first_place), four_inputs(tile, first_place + 4u));
}

fn four_inputs(tile: Tile, first_place: u32) -> vec4u {
    let group = groups[tile.group];
    let places = first_place + LANES;
    var inputs = places;
    if has_extra(EXTRA_WEIGHT_ORDER) {
        let first = position_of(group.extras[EXTRA_WEIGHT_ORDER], matrix_of_b(tile), 0u, 0u);
        let at = first + min(places, vec4u(group.k - 1u));
        inputs = vec4u(weight_order[at.x], weight_order[at.y], weight_order[at.z], weight_order[at.w]);
    }
    return select(PADDING, inputs, places < vec4u(group.k));
}

// A row's elements at four `inputs`, each in the low bits of a word, with zeros for padding.
fn gather_four(row_start: u32, inputs: vec4u) -> vec4u {
    const PER_WORD = 32u / INPUT_BITS;
    let positions = row_start + select(inputs, vec4u(), inputs == PADDING);
    let at = positions / PER_WORD;
    let words = vec4u(a_words[at.x], a_words[at.y], a_words[at.z], a_words[at.w]);
    let elements = (words >> (positions % PER_WORD * INPUT_BITS)) & vec4u(0xFFFFFFFFu >> (32u - INPUT_BITS));
    return select(elements, vec4u(), inputs == PADDING);
}

fn gather_inputs(row_start: u32, inputs: Inputs) -> vec4u {
    let first = gather_four(row_start, inputs.first);
    if INPUT_TYPE == F32 {
        return first;
    }
    return vec4u(pair_up(first), pair_up(gather_four(row_start, inputs.second)));
}
