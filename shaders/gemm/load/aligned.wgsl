// Reads a chunk with one load. Every line must start on a multiple of 16 bytes.

@group(0) @binding(ROLE_A) var<storage, read> a_chunks: array<vec4u>;
@group(0) @binding(ROLE_B) var<storage, read> b_chunks: array<vec4u>;

fn read_chunk(is_b: bool, position: u32, last: u32) -> vec4u {
    let index = min(position, last) / CHUNK_ELEMENTS;
    if is_b {
        return b_chunks[index];
    }
    return a_chunks[index];
}
