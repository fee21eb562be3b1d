// The product of cells of four s8, where WGSL has `packed_4x8_integer_dot_product`.

// For Metal, naga declares a variable for each argument, twice if two calls in a function share one.
fn dot4(a: u32, b: u32) -> i32 {
    return dot4I8Packed(a, b);
}

fn multiply_add(a: u32, b: vec4u, sums: vec4u) -> vec4u {
    let dots = vec4i(dot4(a, b.x), dot4(a, b.y), dot4(a, b.z), dot4(a, b.w));
    return sums + bitcast<vec4u>(dots);
}
