// alpha A B + beta C for one block, in f32.

fn scale_and_add_c(tile: Tile, corner: vec2u, product: Block) -> Block {
    let group = groups[tile.group];
    var sum = to_floats(product) * group.alpha;
    if group.beta != 0.0 {
        let c = Source(group.c, dispatch.c_type, dispatch.c_is_d != 0u);
        sum += to_floats(read_scattered_block(c, tile, corner)) * group.beta;
    }
    return to_bits(sum);
}
