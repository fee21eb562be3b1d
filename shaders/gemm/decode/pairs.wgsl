// Takes the place of eights.wgsl for integers beside f16. It decodes as integers.wgsl does, but two at a time.

// Scales and offsets came from f16, so they go back exactly.
fn to_weights(values: vec4h, by: Factors) -> vec2u {
    let scales = vec4h(f16(by.scales.x));
    return bitcast<vec2u>(select(values * scales, fma(values, scales, vec4h(f16(by.offsets.x))), HAS_OFFSETS));
}

fn stash_codes(place: vec2u, deep: u32, codes: vec4u, factors: Factors) {
    const TWO_TO_THE_10 = 0x6400u;
    const BOTH_HALVES = 0x10001u;
    // The fields of one byte share a shift.
    let shift = field_of(deep) % 8u + dispatch.hidden_zero;
    let magic = TWO_TO_THE_10 - (shift << 10u);
    let mask = (((1u << LINE_BITS) - 1u) << shift) * BOTH_HALVES;
    let bits = ((codes >> vec4u(field_of(deep) & 8u)) & vec4u(mask)) | vec4u(magic * BOTH_HALVES);
    let zero = bitcast<vec2h>((magic + (factors.points.x << shift)) * BOTH_HALVES).xyxy;
    let first = to_weights(bitcast<vec4h>(bits.xy) - zero, factors);
    stash_chunk(PANEL_B, place, vec4u(first, to_weights(bitcast<vec4h>(bits.zw) - zero, factors)));
}
