// Reads a quad with one vector load. Every line must start on a multiple of a quad's size.

@group(0) @binding(2) var<storage, read> a_quads: array<StoredQuad>;
@group(0) @binding(3) var<storage, read> b_quads: array<StoredQuad>;

// The result's first QUAD_WORDS words are the quad.
fn read_quad(is_b: bool, position: u32, last: u32) -> vec4u {
    let index = min(position, last) / QUAD_ELEMENTS;
    var quad: StoredQuad;
    if is_b {
        quad = b_quads[index];
    } else {
        quad = a_quads[index];
    }
    return vec4u(quad.xy, quad[QUAD_WORDS - 2u], quad[QUAD_WORDS - 1u]);
}
