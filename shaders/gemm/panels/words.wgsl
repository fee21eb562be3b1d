// Keeps SLOTS slots of four words in workgroup memory.

// Threads write single words, and writing one lane of a vector would be a write to all four.
var<workgroup> panels: array<Words, SLOTS>;

fn write_slot(slot: u32, words: vec4u) {
    panels[slot] = Words(words.x, words.y, words.z, words.w);
}

fn read_slot(slot: u32) -> vec4u {
    let words = panels[slot];
    return vec4u(words[0], words[1], words[2], words[3]);
}
