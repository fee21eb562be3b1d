// Reads a chunk that starts anywhere, word by word.

@group(0) @binding(ROLE_A) var<storage, read> a_words: array<u32>;
@group(0) @binding(ROLE_B) var<storage, read> b_words: array<u32>;

const WORD_ELEMENTS = 32u / INPUT_BITS;

fn read_word(is_b: bool, index: u32, last: u32) -> u32 {
    let at = min(index, last / WORD_ELEMENTS);
    if is_b {
        return b_words[at];
    }
    return a_words[at];
}

fn read_chunk(is_b: bool, position: u32, last: u32) -> vec4u {
    let first = position / WORD_ELEMENTS;
    let words = vec4u(
        read_word(is_b, first, last),
        read_word(is_b, first + 1u, last),
        read_word(is_b, first + 2u, last),
        read_word(is_b, first + 3u, last),
    );
    if WORD_ELEMENTS == 1u {
        return words;
    }
    // Four words' worth, out of five. Shifts count modulo 32, so the one that may reach it is halved.
    let following = vec4u(words.yzw, read_word(is_b, first + 4u, last));
    let shift = vec4u(position % WORD_ELEMENTS * INPUT_BITS);
    return (words >> shift) | ((following << vec4u(1u)) << (31u - shift));
}
