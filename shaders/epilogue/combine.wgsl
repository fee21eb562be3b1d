// alpha A B + beta C for one block, in f32.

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

fn combine(tile: Tile, corner: vec2u, product: Block) -> Block {
    let group = groups[tile.group];
    var sum = to_floats(product) * group.alpha;
    if group.beta != 0.0 {
        let c = Source(group.c, dispatch.c_type, dispatch.c_is_d != 0u);
        sum += to_floats(gather_block(c, tile, corner)) * group.beta;
    }
    return to_bits(sum);
}
