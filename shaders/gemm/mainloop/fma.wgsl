// The product of f32 cells.

fn multiply_add(a: u32, b: vec4u, sums: vec4u) -> vec4u {
    return bitcast<vec4u>(fma(vec4f(bitcast<f32>(a)), bitcast<vec4f>(b), bitcast<vec4f>(sums)));
}
