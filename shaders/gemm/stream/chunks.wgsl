// Reads 16 bytes of each of four columns of B.

@group(0) @binding(ROLE_B) var<storage, read> b_chunks: array<vec4u>;

fn read_chunks(at: vec4u) -> Block {
    return Block(b_chunks[at.x], b_chunks[at.y], b_chunks[at.z], b_chunks[at.w]);
}

// Keeps the part of a slice of A's type that lies before K. What follows may be NaN, or padding.
fn mask_at_k(place: u32, k: u32) -> vec4u {
    if k - place >= SLICE_ELEMENTS {
        return ~vec4u();
    }
    return first_bits((k - place) * INPUT_BITS);
}
