// Rounds to f16 on a device with no 16-bit type.

fn pack_f16(values: vec4u) -> vec2u {
    return pair_up(narrow_to_f16(values));
}
