// Reads 16-bit activations an element at a time, as reordered weights need them.

const PADDING = vec4u(0xFFFFFFFFu);

// The columns of A that four places multiply, or PADDING.
fn inputs_at(tile: Tile, first_place: u32) -> vec4u {
    let group = groups[tile.group];
    let places = first_place + LANES;
    var inputs = places;
    if dispatch.has_a_side != 0u {
        inputs = read_a_side(position_of(group.a_side, tile.batch, 0u, 0u) + min(places, vec4u(group.k - 1u)));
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
