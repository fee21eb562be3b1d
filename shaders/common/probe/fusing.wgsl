// Multiplies and adds f16, as gemm/decode/pairs.wgsl does.

@group(0) @binding(0) var<storage, read> input: array<vec4h>;
@group(0) @binding(1) var<storage, read_write> output: array<vec4h>;

@compute @workgroup_size(1)
fn main() {
    output[0] = fma(input[0], input[1], input[2]);
}
