// Widens the first four floats of a chunk to f32.

fn widen(chunk: vec4u) -> vec4u {
    if INPUT_TYPE == F32 {
        return chunk;
    }
    return widen_pairs(chunk.xy, INPUT_TYPE);
}
