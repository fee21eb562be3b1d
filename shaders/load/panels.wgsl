// Brings one step of A and B to workgroup memory, whatever their layouts.
//
// The mainloop multiplies cells: words that hold one f32, or four s8 along K. A quad is four cells
// that are adjacent in memory. Half of the threads serve A and half serve B. Each fetches four
// quads from four lines, widens them to a block, and turns it if K was the contiguous axis.
//
// `panels` holds A's panel and then B's, each DEPTH rows of TILE cells. Together they fill the
// 16 KiB that every device has, so an XOR swizzle takes the place of padding.

const CELL_ELEMENTS = TILE_K / DEPTH;
const QUAD_ELEMENTS = 4u * CELL_ELEMENTS;
const QUAD_WORDS = QUAD_ELEMENTS * INPUT_BITS / 32u;
const ROW_SLOTS = TILE / 4u;
const PANEL_SLOTS = DEPTH * ROW_SLOTS;

var<workgroup> panels: array<vec4u, 2u * PANEL_SLOTS>;

// One thread's part in the loading. Positions and strides count elements.
struct Loader {
    is_b: bool,
    is_k_major: bool,
    // The first quad of step 0, and its place along K.
    start: u32,
    start_k: u32,
    // The first of the thread's four rows of A or columns of B.
    outer: u32,
    line_stride: u32,
    // The matrix's last element. What lies past an edge is never used, so reads stop here.
    last: u32,
    slot: u32,
}

// The slot of the first of four rows, `layer` times four rows down a panel, at `column` slots across.
// The swizzle spreads the threads that store one column over all the banks.
fn slot_of(layer: u32, column: u32) -> u32 {
    return layer * 4u * ROW_SLOTS + (column ^ (layer * 32u / DEPTH));
}

fn start_loader(tile: Tile, thread: u32) -> Loader {
    let group = groups[tile.group];
    let is_b = thread >= THREADS / 2u;
    let is_k_major = select(A_IS_K_MAJOR, B_IS_K_MAJOR, is_b);

    // Consecutive threads take consecutive quads of a line.
    let rank = thread % (THREADS / 2u);
    let layer = select(rank / ROW_SLOTS, rank % (DEPTH / 4u), is_k_major);
    let column = select(rank % ROW_SLOTS, rank / (DEPTH / 4u), is_k_major);
    let k = layer * QUAD_ELEMENTS;
    let outer = select(tile.row, tile.column, is_b) * TILE + column * 4u;

    var origin = position_of(group.a, tile.batch, 0u, 0u);
    var last = position_of(group.a, tile.batch, group.m - 1u, group.k - 1u);
    var line_stride = select(group.a.column_stride, group.a.row_stride, A_IS_K_MAJOR);
    if is_b {
        origin = position_of(group.b, tile.batch, 0u, 0u);
        last = position_of(group.b, tile.batch, group.k - 1u, group.n - 1u);
        line_stride = select(group.b.row_stride, group.b.column_stride, B_IS_K_MAJOR);
    }
    let start = origin + select(k * line_stride + outer, outer * line_stride + k, is_k_major);
    let slot = u32(is_b) * PANEL_SLOTS + slot_of(layer, column);
    return Loader(is_b, is_k_major, start, k, outer, line_stride, last, slot);
}

// Reads a step's quads as they are stored, so that nothing waits for them until they are widened.
fn fetch_quads(loader: Loader, step: u32) -> Block {
    let advance = TILE_K * select(loader.line_stride, 1u, loader.is_k_major);
    let at = loader.start + step * advance + LANES * loader.line_stride;
    return Block(
        read_quad(loader.is_b, at.x, loader.last),
        read_quad(loader.is_b, at.y, loader.last),
        read_quad(loader.is_b, at.z, loader.last),
        read_quad(loader.is_b, at.w, loader.last),
    );
}

// Zeroes all but the first `count` places along K: what follows them may be NaN, or padding.
fn cut_at_k(quads: Block, count: u32, is_k_major: bool) -> Block {
    let words = first_bits(count * INPUT_BITS);
    if is_k_major {
        return Block(quads[0] & words, quads[1] & words, quads[2] & words, quads[3] & words);
    }
    let lines = vec4u(LANES < vec4u(count));
    return Block(quads[0] * lines.x, quads[1] * lines.y, quads[2] * lines.z, quads[3] * lines.w);
}

// Turns the quads that were fetched for `step` into four rows of a panel.
fn widen_quads(loader: Loader, step: u32, k: u32, fetched: Block) -> Block {
    let remaining = k - min(k, step * TILE_K + loader.start_k);
    var quads = fetched;
    if remaining < QUAD_ELEMENTS {
        quads = cut_at_k(quads, remaining, loader.is_k_major);
    }
    var cells = Block(widen(quads[0]), widen(quads[1]), widen(quads[2]), widen(quads[3]));
    if loader.is_k_major {
        cells = transposed(cells);
    }
    return cells;
}

fn stash(loader: Loader, cells: Block) {
    panels[loader.slot] = cells[0];
    panels[loader.slot + ROW_SLOTS] = cells[1];
    panels[loader.slot + 2u * ROW_SLOTS] = cells[2];
    panels[loader.slot + 3u * ROW_SLOTS] = cells[3];
}
