// The 4x4 block, in which all data moves.

// Four rows of four 32-bit values. They are kept as bits, so that floats and integers share code.
alias Block = array<vec4u, 4>;

// Four words that can each be written alone. Use only this name for the type: naga takes each
// spelling for a type of its own, and HLSL would get their constructors under one name.
alias Words = array<u32, 4>;

const LANES = vec4u(0u, 1u, 2u, 3u);

// Indexing by a variable may send the vector to memory.
fn spread_lane(values: vec4u, lane: u32) -> vec4u {
    let pair = select(values.xy, values.zw, (lane & 2u) != 0u);
    return vec4u(select(pair.x, pair.y, (lane & 1u) != 0u));
}

fn transposed(block: Block) -> Block {
    return Block(
        vec4u(block[0].x, block[1].x, block[2].x, block[3].x),
        vec4u(block[0].y, block[1].y, block[2].y, block[3].y),
        vec4u(block[0].z, block[1].z, block[2].z, block[3].z),
        vec4u(block[0].w, block[1].w, block[2].w, block[3].w),
    );
}

fn to_floats(block: Block) -> mat4x4f {
    return mat4x4f(
        bitcast<vec4f>(block[0]),
        bitcast<vec4f>(block[1]),
        bitcast<vec4f>(block[2]),
        bitcast<vec4f>(block[3]),
    );
}

fn to_bits(floats: mat4x4f) -> Block {
    return Block(
        bitcast<vec4u>(floats[0]),
        bitcast<vec4u>(floats[1]),
        bitcast<vec4u>(floats[2]),
        bitcast<vec4u>(floats[3]),
    );
}

// A mask of the first `count` bits of four words.
fn first_bits(count: u32) -> vec4u {
    let bits = min(max(vec4u(count), LANES * 32u) - LANES * 32u, vec4u(32u));
    return select((vec4u(1u) << bits) - 1u, ~vec4u(), bits == vec4u(32u));
}
