// bf16 fills the panels as f16, since WGSL has no matrices of bf16.
//
// f16 has more digits and less range. So each row of A and each column of B, a line, is multiplied by a power of two
// that brings its largest element into that range, and the sums are divided by both. What falls below the range is at
// most 2^-28 of that element, far inside the bound of docs/numerics.md.
//
// Finding the largest would read everything twice, so it is guessed from the first step. A guess is never too high. If it
// is far too low, a sum is not finite, and the tile is measured whole and multiplied again.

// A's, and then B's.
const LINES = TILE_M + TILE_N;
const_assert LINES <= THREADS;

// The exponent to which a line's largest is brought. Later elements may be 4,096 times a guess.
const GUESSED_TOP = 3u;
const MEASURED_TOP = 14u;
// As it is stored in bf16 and f32.
const LAST_EXPONENT = 254u;

var<workgroup> exponents: array<atomic<u32>, LINES>;
var<workgroup> scales: array<u32, LINES>;
// Only the first is used. The others keep the matrices on 16 bytes.
var<workgroup> overflows: array<atomic<u32>, 4>;

// While it is set, `stash_step` measures the loader's chunks and stores none.
var<private> is_measuring: bool;

// The lines along K that the threads take in a round of chunks.
const ROUND_LINES = ROUND_ELEMENTS / TILE_K;
// The scales of a thread's such lines in up to eight rounds of A, and then of B. Read from `scales`, each would wait for
// the store before it.
var<private> own_scales: Block;

// The lines of a chunk's even elements, or of its odd ones.
fn lines_in_chunk(panel: Panel, place: vec2u, parity: u32) -> vec4u {
    return u32(panel.is_b) * TILE_M + place.x + select(2u * LANES + parity, vec4u(), panel.is_k_major);
}

fn scales_of(lines: vec4u) -> vec4u {
    return vec4u(scales[lines.x], scales[lines.y], scales[lines.z], scales[lines.w]);
}

// What is not finite stays so at any scale, and must not take the range from its line.
fn finite_exponents(values: vec4u) -> vec4u {
    let found = (values & INFINITY) >> vec4u(23u);
    return select(found, vec4u(), found > vec4u(LAST_EXPONENT));
}

fn raise_exponents(lines: vec4u, found: vec4u) {
    atomicMax(&exponents[lines.x], found.x);
    atomicMax(&exponents[lines.y], found.y);
    atomicMax(&exponents[lines.z], found.z);
    atomicMax(&exponents[lines.w], found.w);
}

// The elements are f32 that bf16 holds.
fn stash_scaled(panel: Panel, place: vec2u, even: vec4u, odd: vec4u, even_scales: vec4u, odd_scales: vec4u) {
    let scaled_even = bitcast<vec4f>(even) * bitcast<vec4f>(even_scales);
    write_slot(slot_of(panel, place), round_to_slot(scaled_even, bitcast<vec4f>(odd) * bitcast<vec4f>(odd_scales)));
}

fn stash_elements(panel: Panel, place: vec2u, even: vec4u, odd: vec4u) {
    let even_lines = lines_in_chunk(panel, place, 0u);
    let odd_lines = lines_in_chunk(panel, place, 1u);
    if !is_measuring {
        stash_scaled(panel, place, even, odd, scales_of(even_lines), scales_of(odd_lines));
    } else if panel.is_k_major {
        let four = max(finite_exponents(even), finite_exponents(odd));
        atomicMax(&exponents[even_lines.x], max(max(four.x, four.y), max(four.z, four.w)));
    } else {
        raise_exponents(even_lines, finite_exponents(even));
        raise_exponents(odd_lines, finite_exponents(odd));
    }
}

fn scales_of_rounds(panel: Panel, thread: u32, first_round: u32) -> vec4u {
    let lines = place_of(panel, thread, 0u).x + (first_round + LANES) * ROUND_LINES;
    return scales_of(u32(panel.is_b) * TILE_M + min(lines, vec4u(panel.extent - 1u)));
}

fn stash_chunk(panel: Panel, place: vec2u, chunk: vec4u) {
    let even = chunk << vec4u(16u);
    let odd = chunk & vec4u(0xFFFF0000u);
    if is_measuring || !panel.is_k_major {
        stash_elements(panel, place, even, odd);
        return;
    }
    let turn = place.x / ROUND_LINES;
    let first = 2u * u32(panel.is_b);
    let is_late = panel.extent > 4u * ROUND_LINES && turn >= 4u;
    let scale = spread_lane(select(own_scales[first], own_scales[first + 1u], is_late), turn);
    stash_scaled(panel, place, even, odd, scale, scale);
}

fn round_weights(weights: vec4f) -> vec4u {
    return round_off(bitcast<vec4u>(weights), 16u) << vec4u(16u);
}

fn stash_weights(place: vec2u, even: vec4f, odd: vec4f) {
    stash_elements(PANEL_B, place, round_weights(even), round_weights(odd));
}

// Sets the scales by the steps before `end`. A line of zeros gets the largest, at which nearly any other value overflows.
fn fit_scales(tile: Tile, end: u32, top: u32, thread: u32) {
    if thread < LINES {
        atomicStore(&exponents[thread], 0u);
    }
    workgroupBarrier();
    let loader = start_loader(tile, thread);
    is_measuring = true;
    for (var step = tile.k_begin; step < end; step++) {
        var fetched = fetch(tile, loader, step, thread);
        stash_step(&fetched, groups[tile.group].k, step, thread);
    }
    is_measuring = false;
    workgroupBarrier();
    if thread < LINES {
        scales[thread] = min(LAST_EXPONENT + top - atomicLoad(&exponents[thread]), LAST_EXPONENT) << 23u;
    }
    if thread == 0u {
        atomicStore(&overflows[0], 0u);
    }
    workgroupBarrier();
    own_scales = Block(
        scales_of_rounds(PANEL_A, thread, 0u),
        scales_of_rounds(PANEL_A, thread, 4u),
        scales_of_rounds(PANEL_B, thread, 0u),
        scales_of_rounds(PANEL_B, thread, 4u),
    );
}

// The inverse of two scales' product may lie past f32, so it is applied in equal halves.
fn unscale_row(sums: vec4u, of_row: u32, of_columns: vec4u) -> vec4u {
    let both = 2u * LAST_EXPONENT - (of_row >> 23u) - (of_columns >> vec4u(23u));
    let first = bitcast<vec4f>(max(both / 2u, vec4u(1u)) << vec4u(23u));
    let second = bitcast<vec4f>(max(both - both / 2u, vec4u(1u)) << vec4u(23u));
    return bitcast<vec4u>(bitcast<vec4f>(sums) * first * second);
}

// Divides one of a thread's blocks by its scales, and reports an overflow inside D.
fn unscale(tile: Tile, thread: u32, block: u32, sums: Block) -> Block {
    if block >= BLOCKS * BLOCKS {
        return Block();
    }
    let corner = corner_of(tile, thread, block);
    let has_row = corner.y + LANES < vec4u(groups[tile.group].m);
    let by_rows = transposed(sums);
    let has_column = corner.x + LANES < vec4u(groups[tile.group].n);
    let highest = max(
        max(by_rows[0] & INFINITY, select(vec4u(), by_rows[1] & INFINITY, has_column.y)),
        max(select(vec4u(), by_rows[2] & INFINITY, has_column.z), select(vec4u(), by_rows[3] & INFINITY, has_column.w)),
    );
    if has_column.x && any(has_row & (highest == INFINITY)) {
        atomicStore(&overflows[0], 1u);
    }
    let place = 4u * place_of_block(thread, block);
    let of_rows = scales_of(place.y + LANES);
    let of_columns = scales_of(TILE_M + place.x + LANES);
    return Block(
        unscale_row(sums[0], of_rows.x, of_columns),
        unscale_row(sums[1], of_rows.y, of_columns),
        unscale_row(sums[2], of_rows.z, of_columns),
        unscale_row(sums[3], of_rows.w, of_columns),
    );
}

fn mainloop(tile: Tile, thread: u32) -> Blocks {
    var blocks = Blocks();
    for (var is_guess = true; tile.k_begin < tile.k_end; is_guess = false) {
        fit_scales(tile, select(tile.k_end, tile.k_begin + 1u, is_guess), select(MEASURED_TOP, GUESSED_TOP, is_guess), thread);
        let sums = multiply_tile(tile, thread);
        blocks = Blocks(
            unscale(tile, thread, 0u, sums[0]),
            unscale(tile, thread, 1u, sums[1]),
            unscale(tile, thread, 2u, sums[2]),
            unscale(tile, thread, 3u, sums[3]),
        );
        if workgroupUniformLoad(&overflows[0]) == 0u || !is_guess {
            break;
        }
    }
    return blocks;
}
