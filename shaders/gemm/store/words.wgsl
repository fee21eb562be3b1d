// A D of 32-bit elements.

alias Stored = u32;

fn narrow(values: vec4u) -> vec4u {
    return values;
}

fn widen_stored(stored: vec4u) -> vec4u {
    return stored;
}
