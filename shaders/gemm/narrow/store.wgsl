// The epilogue into a narrow D. `Gemm::d_scales` has the formula.
//
// A scale covers the blocks of four or eight neighbouring threads, which compare their largest sizes
// through `panels`. The first of them stores it.

@group(0) @binding(ROLE_D_SCALES) var<storage, read_write> d_scale_words: array<atomic<u32>>;

// For a C that lies in D's buffer.
fn read_d(positions: vec4u) -> vec4u {
    let at = positions / elements_per_word(dispatch.c_type);
    let low = vec2u(atomicLoad(&d_words[at.x]), atomicLoad(&d_words[at.y]));
    let high = vec2u(atomicLoad(&d_words[at.z]), atomicLoad(&d_words[at.w]));
    return widen_scattered(vec4u(low, high), positions, dispatch.c_type);
}

// Each row's largest size among the first `count` columns. Sizes order as their bits do, with NaN last.
fn largest_sizes(block: Block, count: u32) -> vec4u {
    let columns = transposed(block);
    let masks = select(vec4u(), ~SIGN, LANES < vec4u(count));
    let left = max(columns[0] & masks.xxxx, columns[1] & masks.yyyy);
    return max(left, max(columns[2] & masks.zzzz, columns[3] & masks.wwww));
}

// Every thread of the workgroup must call it.
fn share_sizes(own: vec4u, seat: vec2u) -> vec4u {
    write_slot(seat.y * SIDE + seat.x, own);
    workgroupBarrier();
    let sharers = dispatch.d.length / 4u;
    var sizes = own;
    for (var other = 0u; other < sharers; other++) {
        sizes = max(sizes, read_slot(seat.y * SIDE + seat.x / sharers * sharers + other));
    }
    workgroupBarrier();
    return sizes;
}

// As they are stored.
fn scales_for(sizes: vec4u, encoding: Encoding) -> vec4u {
    let largest = bitcast<vec4f>(widen_codes(vec4u(encoding.largest), encoding));
    let exact = select(NOT_A_NUMBER, bitcast<vec4u>(bitcast<vec4f>(sizes) / largest), sizes < INFINITY);
    switch dispatch.d.scale_type {
        case UE8M0: { return min((exact + 0x7FFFFFu) >> vec4u(23u), vec4u(0xFFu)); }
        case E4M3: { return narrow_to_codes(exact, encoding_of(E4M3)); }
        default: { return exact; }
    }
}

fn store_scale(position: u32, stored: u32) {
    if dispatch.d.scale_type == F32 {
        atomicStore(&d_scale_words[position], stored);
    } else {
        let shift = position % 4u * 8u;
        atomicAnd(&d_scale_words[position / 4u], ~(0xFFu << shift));
        atomicOr(&d_scale_words[position / 4u], stored << shift);
    }
}

// Rounds and writes the first `count` of four adjacent values, over their scale.
fn store_codes(position: u32, count: u32, values: vec4u, scale: u32, encoding: Encoding) {
    const LEAST_NORMAL = 1u << 23u;
    var quotients = values;
    if has_extra(EXTRA_D_SCALES) {
        let divided = bitcast<vec4u>(bitcast<vec4f>(values) / bitcast<f32>(scale));
        quotients = select(divided, vec4u(), scale < LEAST_NORMAL);
    }
    let codes = narrow_to_codes(quotients, encoding) << (LANES * encoding.bits);
    let run = vec2u(codes.x | codes.y | codes.z | codes.w, first_bits(count * encoding.bits).x);
    let byte = byte_of(position, encoding.bits);
    let shift = vec2u(byte % 4u * 8u);
    let low = run << shift;
    let high = (run >> vec2u(1u)) >> (31u - shift);
    store_masked(byte / 4u, low.x, low.y);
    store_masked(byte / 4u + 1u, high.x, high.y);
}

fn epilogue(tile: Tile, thread: u32, products: Blocks) {
    let group = groups[tile.group];
    let encoding = encoding_of(dispatch.d.data_type);
    var rest = products;
    for (var block = 0u; block < BLOCKS * BLOCKS; block++) {
        let corner = corner_of(tile, thread, block);
        let extents = vec2u(group.n, group.m);
        let inside = min(extents - min(corner, extents), vec2u(4u));
        var rows = finish_block(tile, corner, take(&rest));
        var stored = vec4u();
        if has_extra(EXTRA_D_SCALES) {
            stored = scales_for(share_sizes(largest_sizes(rows, inside.x), seat_of(thread)), encoding);
        }
        let scales = widen_scales(stored, dispatch.d.scale_type);
        let stores_scales = has_extra(EXTRA_D_SCALES) && corner.x % dispatch.d.length == 0u;
        // If the count of turns varied by thread, FXC would refuse the barriers of the loop around this one.
        for (var row = 0u; row < 4u; row++) {
            if row < inside.y && inside.x > 0u {
                let position = position_of(group.d, tile.batch, corner.y + row, corner.x);
                store_codes(position, inside.x, rows[0], scales[row], encoding);
                if stores_scales {
                    let column = corner.x / dispatch.d.length;
                    let at = position_of(group.extras[EXTRA_D_SCALES], tile.batch, corner.y + row, column);
                    store_scale(at, stored[row]);
                }
            }
            rows = Block(rows[1], rows[2], rows[3], rows[3]);
        }
    }
}
