// Reads 16-bit activations an element at a time, as reordered weights need them.

@group(0) @binding(ROLE_WEIGHT_ORDER) var<storage, read> weight_order: array<u32>;

const PADDING = vec4u(0xFFFFFFFFu);

// The columns of A that four places multiply, or PADDING.
fn inputs_at(tile: Tile, first_place: u32) -> vec4u {
    let group = groups[tile.group];
    let places = first_place + LANES;
    var inputs = places;
    if has_extra(EXTRA_WEIGHT_ORDER) {
        let first = position_of(group.extras[EXTRA_WEIGHT_ORDER], tile.batch, 0u, 0u);
        let at = first + min(places, vec4u(group.k - 1u));
        inputs = vec4u(weight_order[at.x], weight_order[at.y], weight_order[at.z], weight_order[at.w]);
    }
    return select(PADDING, inputs, places < vec4u(group.k));
}

// Two words that hold a row's elements at four `inputs`, with zeros for padding.
fn gather_inputs(row_start: u32, inputs: vec4u) -> vec2u {
    let positions = row_start + select(inputs, vec4u(), inputs == PADDING);
    let at = positions / 2u;
    let words = vec4u(a_words[at.x], a_words[at.y], a_words[at.z], a_words[at.w]);
    let halves = select((words >> (positions % 2u * 16u)) & vec4u(0xFFFFu), vec4u(), inputs == PADDING);
    return pair_up(halves);
}
