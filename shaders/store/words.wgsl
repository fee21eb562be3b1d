// A D of 32-bit elements.

@group(0) @binding(5) var<storage, read_write> d_words: array<u32>;

fn read_d_word(index: u32) -> u32 {
    return d_words[index];
}

// Writes the first `count` of four adjacent values, and at least one.
fn store_run(position: u32, count: u32, values: vec4u) {
    d_words[position] = values.x;
    if count > 1u {
        d_words[position + 1u] = values.y;
    }
    if count > 2u {
        d_words[position + 2u] = values.z;
    }
    if count > 3u {
        d_words[position + 3u] = values.w;
    }
}
