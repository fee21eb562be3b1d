// Multiplies the panels with cooperative matrices, whose side is MATRIX.
//
// A CREW of subgroups forms a grid, in which each has a post. Laid over the tile again and again,
// the grid gives each subgroup its share of the matrices. Sums reach the threads through `staged`,
// one SHEET of the tile at a time. Pairs of extents here are a width and a height.
//
// The host writes out the calls for a share, as `each_` functions. An index that is no constant once they
// are inlined sends the sums to memory, and an H100 is then nine times slower.

const FETCHES_EARLY = true;
const SHARE_OF_SHEET = SHEET / MATRIX / CREW;

// One slot of padding spreads the rows over the banks.
const STAGED_PITCH = SHEET.x + 4u;

alias Sums = array<Total, SHARE_ROWS * SHARE_COLUMNS>;
alias Rights = array<Right, SHARE_COLUMNS>;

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
    let at = slot_of(PANEL_A, vec2u(row, depth)) * SLOT_ENTRIES;
    if A_IS_K_MAJOR {
        return coopLoadT<Left>(&panels[at], pitch_of(PANEL_A) * SLOT_ENTRIES);
    }
    return coopLoad<Left>(&panels[at], pitch_of(PANEL_A) * SLOT_ENTRIES);
}

fn load_right(column: u32, depth: u32) -> Right {
    let at = slot_of(PANEL_B, vec2u(column, depth)) * SLOT_ENTRIES;
    if B_IS_K_MAJOR {
        return coopLoad<Right>(&panels[at], pitch_of(PANEL_B) * SLOT_ENTRIES);
    }
    return coopLoadT<Right>(&panels[at], pitch_of(PANEL_B) * SLOT_ENTRIES);
}

fn load_column(rights: ptr<function, Rights>, depth: u32, column: u32) {
    (*rights)[column] = load_right(corner_of_matrix(column, 0u).x, depth);
}

fn multiply_matrix(sums: ptr<function, Sums>, left: Left, rights: ptr<function, Rights>, row: u32, column: u32) {
    let total = &(*sums)[row * SHARE_COLUMNS + column];
    *total = coopMultiplyAdd(left, (*rights)[column], *total);
}

fn multiply_row(sums: ptr<function, Sums>, rights: ptr<function, Rights>, depth: u32, row: u32) {
    each_multiply_matrix(sums, load_left(corner_of_matrix(0u, row).y, depth), rights, row);
}

fn multiply_layer(sums: ptr<function, Sums>, first_depth: u32, layer: u32) {
    var rights: Rights;
    each_load_column(&rights, first_depth + layer * MATRIX);
    each_multiply_row(sums, &rights, first_depth + layer * MATRIX);
}

// A GPU hides the loads of one layer of matrices behind the products of another only within a turn.
fn multiply_panels(sums: ptr<function, Sums>, thread: u32) {
    if is_in_crew() {
        for (var depth = 0u; depth < TILE_K; depth += LAYERS_IN_A_TURN * MATRIX) {
            each_multiply_layer(sums, depth);
        }
    }
}

fn stage_matrix(sums: ptr<function, Sums>, sheet: vec2u, index: u32) {
    let place = vec2u(index % SHARE_COLUMNS, index / SHARE_COLUMNS);
    if is_in_crew() && all(place / SHARE_OF_SHEET == sheet) {
        let corner = corner_of_matrix(place.x % SHARE_OF_SHEET.x, place.y % SHARE_OF_SHEET.y);
        coopStoreT((*sums)[index], &staged[corner.y * STAGED_PITCH + corner.x], STAGED_PITCH);
    }
}

// Every thread of the workgroup must call it.
fn stage(sums: ptr<function, Sums>, sheet: vec2u) {
    each_stage_matrix(sums, sheet);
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
