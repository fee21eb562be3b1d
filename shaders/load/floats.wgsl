// A cell is one f32.

fn widen(quad: vec4u) -> vec4u {
    if INPUT_TYPE == F32 {
        return quad;
    }
    return widen_pairs(quad.xy, INPUT_TYPE);
}
