// A D of 16-bit elements, on a device with no 16-bit type.

fn narrow(values: vec4u) -> vec4u {
    return select(narrow_to_bf16(values), narrow_to_f16(values), OUTPUT_TYPE == F16);
}

fn read_word_of(position: u32) -> u32 {
    return atomicLoad(&d_words[position / 2u]);
}

fn read_d(at: vec4u) -> vec4u {
    let words = vec4u(read_word_of(at.x), read_word_of(at.y), read_word_of(at.z), read_word_of(at.w));
    return widen_scattered(words, at, OUTPUT_TYPE);
}

fn read_whole_run(position: u32) -> vec4u {
    return widen_pairs(vec2u(read_word_of(position), read_word_of(position + 2u)), OUTPUT_TYPE);
}

fn store_whole_run(position: u32, values: vec4u) {
    let words = pair_up(narrow(values));
    atomicStore(&d_words[position / 2u], words.x);
    atomicStore(&d_words[position / 2u + 1u], words.y);
}

// The three words that hold four halves, when the first lies at `position`.
fn pack_halves(halves: vec4u, position: u32) -> vec3u {
    let is_odd = position % 2u == 1u;
    let low = select(vec3u(halves.xz, 0u), vec3u(0u, halves.yw), is_odd);
    let high = select(vec3u(halves.yw, 0u), vec3u(halves.xz, 0u), is_odd);
    return low | (high << vec3u(16u));
}

// Rounds and writes the first `count` of four adjacent f32 values.
fn store_run(position: u32, count: u32, values: vec4u) {
    let words = pack_halves(narrow(values), position);
    let masks = pack_halves(vec4u(LANES < vec4u(count)) * 0xFFFFu, position);
    store_masked(position / 2u, words.x, masks.x);
    store_masked(position / 2u + 1u, words.y, masks.y);
    store_masked(position / 2u + 2u, words.z, masks.z);
}
