// Reads a quad that starts anywhere, word by word.

@group(0) @binding(2) var<storage, read> a_words: array<u32>;
@group(0) @binding(3) var<storage, read> b_words: array<u32>;

const WORD_ELEMENTS = 32u / INPUT_BITS;

// The result's first QUAD_WORDS words are the quad.
fn read_quad(is_b: bool, position: u32, last: u32) -> vec4u {
    let at = min(position / WORD_ELEMENTS + LANES, vec4u(last / WORD_ELEMENTS));
    var words: vec4u;
    if is_b {
        words = vec4u(b_words[at.x], b_words[at.y], b_words[at.z], b_words[at.w]);
    } else {
        words = vec4u(a_words[at.x], a_words[at.y], a_words[at.z], a_words[at.w]);
    }
    if QUAD_WORDS == 4u {
        return words;
    }
    // Two words' worth, out of three. Shifts count modulo 32, so the one that may reach it is halved.
    let shift = vec2u(position % WORD_ELEMENTS * INPUT_BITS);
    return vec4u((words.xy >> shift) | ((words.yz << vec2u(1u)) << (31u - shift)), 0u, 0u);
}
