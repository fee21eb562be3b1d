// Multiplies the panels with cooperative matrices, whose side is MATRIX.
//
// A CREW of subgroups forms a grid, in which each has a post. Laid over the tile again and again,
// the grid gives each subgroup its share of the matrices. Sums reach the threads through `staged`,
// one SHEET of the tile at a time. Pairs of extents here are a width and a height.
//
// The host unrolls the loops over a share. Any index but a constant sends the sums to memory, which
// made an H100 nine times slower.

const FETCHES_EARLY = true;
const SHARE_OF_SHEET = SHEET / MATRIX / CREW;

// One slot of padding spreads the rows over the banks.
const STAGED_PITCH = SHEET.x + 4u;

alias Sums = array<Total, SHARE_ROWS * SHARE_COLUMNS>;

var<workgroup> staged: array<f32, SHEET.y * STAGED_PITCH>;

// Subgroups that the crew does not need only load.
fn is_in_crew() -> bool {
    return MOST_SUBGROUPS == CREW.x * CREW.y || own_subgroup < CREW.x * CREW.y;
}

// The column and row at which one of this subgroup's matrices starts.
fn corner_of_matrix(column: u32, row: u32) -> vec2u {
    return (vec2u(column, row) * CREW + vec2u(own_subgroup % CREW.x, own_subgroup / CREW.x)) * MATRIX;
}

// The forms with a T are row-major.
fn load_left(row: u32, depth: u32) -> Left {
    let at = slot_of(OPERAND_A, vec2u(row, depth)) * SLOT_ENTRIES;
    if A_IS_K_MAJOR {
        return coopLoadT<Left>(&panels[at], pitch_of(OPERAND_A) * SLOT_ENTRIES);
    }
    return coopLoad<Left>(&panels[at], pitch_of(OPERAND_A) * SLOT_ENTRIES);
}

fn load_right(column: u32, depth: u32) -> Right {
    let at = slot_of(OPERAND_B, vec2u(column, depth)) * SLOT_ENTRIES;
    if B_IS_K_MAJOR {
        return coopLoad<Right>(&panels[at], pitch_of(OPERAND_B) * SLOT_ENTRIES);
    }
    return coopLoadT<Right>(&panels[at], pitch_of(OPERAND_B) * SLOT_ENTRIES);
}

fn multiply_slice(sums: ptr<function, Sums>, depth: u32) {
    var rights: array<Right, SHARE_COLUMNS>;
    for (var column = 0u; column < SHARE_COLUMNS; column++) {
        rights[column] = load_right(corner_of_matrix(column, 0u).x, depth);
    }
    for (var row = 0u; row < SHARE_ROWS; row++) {
        let left = load_left(corner_of_matrix(0u, row).y, depth);
        for (var column = 0u; column < SHARE_COLUMNS; column++) {
            let total = &(*sums)[row * SHARE_COLUMNS + column];
            *total = coopMultiplyAdd(left, rights[column], *total);
        }
    }
}

fn multiply_panels(sums: ptr<function, Sums>, thread: u32) {
    if is_in_crew() {
        for (var depth = 0u; depth < TILE_K; depth += MATRIX) {
            multiply_slice(sums, depth);
        }
    }
}

fn stage_matrix(total: Total, corner: vec2u) {
    coopStoreT(total, &staged[corner.y * STAGED_PITCH + corner.x], STAGED_PITCH);
}

// Every thread of the workgroup must call it.
fn stage(sums: ptr<function, Sums>, sheet: vec2u) {
    for (var row = 0u; row < SHARE_ROWS; row++) {
        for (var column = 0u; column < SHARE_COLUMNS; column++) {
            if is_in_crew() && all(vec2u(column, row) / SHARE_OF_SHEET == sheet) {
                let corner = corner_of_matrix(column % SHARE_OF_SHEET.x, row % SHARE_OF_SHEET.y);
                stage_matrix((*sums)[row * SHARE_COLUMNS + column], corner);
            }
        }
    }
    workgroupBarrier();
}

// The sums of int4 are whole numbers that f32 holds exactly.
fn read_staged_row(at: u32) -> vec4u {
    let sums = vec4f(staged[at], staged[at + 1u], staged[at + 2u], staged[at + 3u]);
    return select(bitcast<vec4u>(sums), bitcast<vec4u>(vec4i(sums)), INPUT_TYPE == S4);
}

// The block at a column and row of the staged sheet.
fn read_staged(corner: vec2u) -> Block {
    let at = (corner.y + LANES) * STAGED_PITCH + corner.x;
    return Block(read_staged_row(at.x), read_staged_row(at.y), read_staged_row(at.z), read_staged_row(at.w));
}
