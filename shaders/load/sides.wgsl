// The small operands that go with A and with B: scales, picked columns, or the order of weights.

@group(0) @binding(7) var<storage, read> a_side: array<u32>;
@group(0) @binding(8) var<storage, read> b_side: array<u32>;

fn read_a_side(at: vec4u) -> vec4u {
    return vec4u(a_side[at.x], a_side[at.y], a_side[at.z], a_side[at.w]);
}
