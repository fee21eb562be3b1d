// Rounds to f16 on a device that has passed common/probe/halves.wgsl.

fn pack_f16(values: vec4u) -> vec2u {
    return bitcast<vec2u>(vec4h(bitcast<vec4f>(values)));
}
