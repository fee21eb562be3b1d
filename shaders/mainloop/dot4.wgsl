// The product of cells of four s8, where WGSL has `packed_4x8_integer_dot_product`.

fn multiply_add(a: u32, b: vec4u, sums: vec4u) -> vec4u {
    let dots = vec4i(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
    return sums + bitcast<vec4u>(dots);
}
