// The product of cells of four s8, in plain integer arithmetic.

fn multiply_byte(a: u32, b: vec4u, byte: u32) -> vec4i {
    let to_top = 24u - 8u * byte;
    return (bitcast<i32>(a << to_top) >> 24u) * (bitcast<vec4i>(b << vec4u(to_top)) >> vec4u(24u));
}

fn multiply_add(a: u32, b: vec4u, sums: vec4u) -> vec4u {
    let low = multiply_byte(a, b, 0u) + multiply_byte(a, b, 1u);
    let high = multiply_byte(a, b, 2u) + multiply_byte(a, b, 3u);
    return sums + bitcast<vec4u>(low + high);
}
