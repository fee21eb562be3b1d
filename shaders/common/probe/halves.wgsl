// Sends f32 values through the native stores as f16, and their bits through f16 workgroup memory.

const OUTPUT_TYPE = F16;

@group(0) @binding(0) var<storage, read> input: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> output: array<vec4h>;

var<workgroup> carried: array<vec4h, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let values = input[thread];
    output[thread] = narrow(values);
    carried[thread] = bitcast<vec4h>(pair_up(values >> vec4u(16u)));
    workgroupBarrier();
    output[THREADS + (thread ^ 1u)] = carried[thread ^ 1u];
}
