// Widens half a chunk to four cells of four s8: a word's even nibbles, or its odd ones. A and B
// share that order of K.

fn widen(chunk: vec4u) -> vec4u {
    let nibbles = (chunk.xxyy >> vec4u(0u, 4u, 0u, 4u)) & vec4u(0x0F0F0F0Fu);
    // Each byte becomes its value plus 8, then plus 128, then the value. No carry leaves a byte.
    return ((nibbles ^ vec4u(0x08080808u)) + 0x78787878u) ^ vec4u(0x80808080u);
}
