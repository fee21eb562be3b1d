// An output of 16-bit elements, on a device whose f16 has passed probe/halves.wgsl: it rounds to nearest
// even, and it carries any bits unchanged, so bf16 can travel as f16.

alias Stored = f16;

fn narrow(values: vec4u) -> vec4h {
    if OUTPUT_TYPE == F16 {
        return vec4h(bitcast<vec4f>(values));
    }
    return bitcast<vec4h>(pair_up(narrow_to_bf16(values)));
}

fn widen_stored(stored: vec4h) -> vec4u {
    return widen_pairs(bitcast<vec2u>(stored), OUTPUT_TYPE);
}
