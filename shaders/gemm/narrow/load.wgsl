// Fills the panels from narrow floats, or 16-bit ones for A. They arrive there as f32, times their scales.
//
// Each thread takes eight places of one row of A, and the same of one column of B. The eight share a
// scale, and start on a whole byte.

const_assert TILE_M * TILE_K == ROUND_ELEMENTS && TILE_N * TILE_K == ROUND_ELEMENTS;

@group(0) @binding(ROLE_A_SCALES) var<storage, read> a_scale_words: array<u32>;
@group(0) @binding(ROLE_B_SCALES) var<storage, read> b_scale_words: array<u32>;

// A thread's row or column. One past the edge repeats the last.
struct Line {
    start: u32,
    last_byte: u32,
    first_scale: u32,
    scale_stride: u32,
}

struct Loader {
    a: Line,
    b: Line,
    k: u32,
}

struct Piece {
    chunk: vec4u,
    scale: u32,
}

struct Fetched {
    a: Piece,
    b: Piece,
}

fn last_byte_of(coding: Coding, start: u32, k: u32) -> u32 {
    let bits = encoding_of(coding.data_type).bits;
    let in_chunk = (k - 1u) % CHUNK_ELEMENTS;
    return byte_of(start + k - 1u - in_chunk, bits) + ((in_chunk + 1u) * bits - 1u) / 8u;
}

fn start_loader(tile: Tile, thread: u32) -> Loader {
    let group = groups[tile.group];
    let own = place_of(PANEL_A, thread, 0u).x;
    let row = min(tile.row * TILE_M + own, group.m - 1u);
    let column = min(column_at(tile, TILE_N, own), group.n - 1u);
    let a = position_of(group.a, matrix_of_a(tile), row, 0u);
    let b = position_of(group.b, matrix_of_b(tile), 0u, column);
    let of_a = group.extras[EXTRA_A_SCALES];
    let of_b = group.extras[EXTRA_B_SCALES];
    let a_scales = position_of(of_a, matrix_of_a(tile), row / dispatch.a.lines, 0u);
    let b_scales = position_of(of_b, matrix_of_b(tile), 0u, column / dispatch.b.lines);
    return Loader(
        Line(a, last_byte_of(dispatch.a, a, group.k), a_scales, of_a.column_stride),
        Line(b, last_byte_of(dispatch.b, b, group.k), b_scales, of_b.row_stride),
        group.k,
    );
}

fn fetch_codes(is_b: bool, coding: Coding, line: Line, depth: u32) -> vec4u {
    // `read_word` and `read_chunk` count 16-bit elements.
    let last = line.last_byte / 2u;
    let bits = encoding_of(coding.data_type).bits;
    if !is_b && bits == 16u {
        return read_chunk(false, line.start + depth, last);
    }
    let byte = byte_of(line.start + depth, bits);
    let at = byte / 4u + LANES;
    let words = vec3u(read_word(is_b, at.x, last), read_word(is_b, at.y, last), read_word(is_b, at.z, last));
    let shift = vec2u(byte % 4u * 8u);
    return vec4u((words.xy >> shift) | ((words.yz << vec2u(1u)) << (31u - shift)), 0u, 0u);
}

fn fetch_scale(is_b: bool, coding: Coding, line: Line, depth: u32) -> u32 {
    if !select(has_extra(EXTRA_A_SCALES), has_extra(EXTRA_B_SCALES), is_b) {
        return bitcast<u32>(1.0f);
    }
    let position = line.first_scale + depth / coding.length * line.scale_stride;
    let at = select(vec2u(position / 4u, position % 4u * 8u), vec2u(position, 0u), coding.scale_type == F32);
    if is_b {
        return b_scale_words[at.x] >> at.y;
    }
    return a_scale_words[at.x] >> at.y;
}

fn fetch_piece(is_b: bool, coding: Coding, line: Line, depth: u32) -> Piece {
    return Piece(fetch_codes(is_b, coding, line, depth), fetch_scale(is_b, coding, line, depth));
}

fn fetch(tile: Tile, loader: Loader, step: u32, thread: u32) -> Fetched {
    let last_chunk = (loader.k - 1u) / CHUNK_ELEMENTS * CHUNK_ELEMENTS;
    let depth = min(step * TILE_K + place_of(PANEL_A, thread, 0u).y, last_chunk);
    let a = fetch_piece(false, dispatch.a, loader.a, depth);
    return Fetched(a, fetch_piece(true, dispatch.b, loader.b, depth));
}

// Zeroes what lies past the `remaining` places along K, since it may be NaN or padding.
fn cut_step(fetched: Fetched, remaining: u32, thread: u32) -> Fetched {
    let count = remaining - min(remaining, place_of(PANEL_A, thread, 0u).y);
    var cut = fetched;
    cut.a.chunk &= first_bits(count * encoding_of(dispatch.a.data_type).bits);
    cut.b.chunk &= first_bits(count * encoding_of(dispatch.b.data_type).bits);
    return cut;
}

fn stash_piece(panel: Panel, coding: Coding, place: vec2u, piece: Piece) {
    let encoding = encoding_of(coding.data_type);
    let chunk = piece.chunk;
    var early: vec4u;
    var late: vec4u;
    if !panel.is_b && encoding.bits == 16u {
        early = widen_pairs(chunk.xy, coding.data_type);
        late = widen_pairs(chunk.zw, coding.data_type);
    } else {
        let half = 4u * encoding.bits;
        let second = ((chunk.x >> 1u) >> (half - 1u)) | (chunk.y << (32u - half));
        early = widen_codes(vec4u(chunk.x) >> (LANES * encoding.bits), encoding);
        late = widen_codes(vec4u(second) >> (LANES * encoding.bits), encoding);
    }
    let scale = bitcast<vec4f>(widen_scales(vec4u(piece.scale), coding.scale_type));
    stash_cells(panel, place, 0u, bitcast<vec4u>(bitcast<vec4f>(early) * scale));
    stash_cells(panel, place, 4u, bitcast<vec4u>(bitcast<vec4f>(late) * scale));
}

fn stash(fetched: Fetched, step: u32, thread: u32) {
    let place = place_of(PANEL_A, thread, 0u);
    stash_piece(PANEL_A, dispatch.a, place, fetched.a);
    stash_piece(PANEL_B, dispatch.b, place, fetched.b);
}
