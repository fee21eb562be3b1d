// Makes four values of their gates and ups. A gate that IS_CLAMPED has a LIMIT, and its own SLOPE in the activation.

fn clamp_four(bits: vec4u, least: f32) -> vec4u {
    return select(bitcast<vec4u>(clamp(bitcast<vec4f>(bits), vec4f(least), vec4f(LIMIT))), bits, is_nan(bits));
}

fn gate_four(gates: vec4u, ups: vec4u) -> vec4u {
    if IS_CLAMPED {
        let activated = bitcast<vec4f>(activate_four(clamp_four(gates, -SETTLED)));
        return bitcast<vec4u>(activated * (bitcast<vec4f>(clamp_four(ups, -LIMIT)) + 1.0));
    }
    return bitcast<vec4u>(bitcast<vec4f>(activate_four(gates)) * bitcast<vec4f>(ups));
}
