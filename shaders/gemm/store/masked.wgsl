// A D whose elements are smaller than a word.
//
// WGSL stores nothing smaller than a word, and the rest of a word may belong to another thread,
// another workgroup or another view. Such a word is changed by atomics that leave the rest alone.

@group(0) @binding(ROLE_D) var<storage, read_write> d_words: array<atomic<u32>>;

fn store_masked(index: u32, bits: u32, mask: u32) {
    if mask == 0xFFFFFFFFu {
        atomicStore(&d_words[index], bits);
    } else if mask != 0u {
        atomicAnd(&d_words[index], ~mask);
        atomicOr(&d_words[index], bits & mask);
    }
}
