// Multiplies a row-major matrix by its transpose, in the last subgroup that a crew counts on.

const ELEMENTS = MATRIX * MATRIX;

@group(0) @binding(0) var<storage, read> input: array<f32>;
@group(0) @binding(1) var<storage, read_write> output: array<f32>;

var<workgroup> panel: array<f16, ELEMENTS>;
var<workgroup> staged: array<f32, ELEMENTS>;

fn multiply() {
    var sums: Total;
    sums = coopMultiplyAdd(coopLoadT<Left>(&panel[0], MATRIX), coopLoad<Right>(&panel[0], MATRIX), sums);
    coopStoreT(sums, &staged[0], MATRIX);
}

@compute @workgroup_size(THREADS)
fn main(member: Member) {
    let thread = enrol(member);
    if thread < ELEMENTS {
        panel[thread] = f16(input[thread]);
        staged[thread] = 0.0;
    }
    workgroupBarrier();
    if own_subgroup == FEWEST_SUBGROUPS - 1u {
        multiply();
    }
    workgroupBarrier();
    if thread < ELEMENTS {
        output[thread] = staged[thread];
    }
}
