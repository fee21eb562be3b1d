// A D of 16-bit elements.

// The three words that hold four halves, when the first lies at `position`.
fn pack_halves(halves: vec4u, position: u32) -> vec3u {
    let is_odd = position % 2u == 1u;
    let low = select(vec3u(halves.xz, 0u), vec3u(0u, halves.yw), is_odd);
    let high = select(vec3u(halves.yw, 0u), vec3u(halves.xz, 0u), is_odd);
    return low | (high << vec3u(16u));
}

// Rounds and writes the first `count` of four adjacent f32 values.
fn store_run(position: u32, count: u32, values: vec4u) {
    let halves = select(narrow_to_bf16(values), narrow_to_f16(values), OUTPUT_TYPE == F16);
    let words = pack_halves(halves, position);
    let masks = pack_halves(vec4u(LANES < vec4u(count)) * 0xFFFFu, position);
    store_masked(position / 2u, words.x, masks.x);
    store_masked(position / 2u + 1u, words.y, masks.y);
    store_masked(position / 2u + 2u, words.z, masks.z);
}
