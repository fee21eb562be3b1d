// A word that orders as the f32 with these bits does. The two zeros are equal, and a NaN gets the task's KEY_OF_NAN.

fn key_of(bits: u32) -> u32 {
    let ordered = select(bits | SIGN.x, ~bits, bits > SIGN.x);
    return select(ordered, KEY_OF_NAN, is_nan(vec4u(bits)).x);
}
