// Copies table rows from a launch's own arguments to device memory. Unlike a copy from the host,
// this never waits for the stream, and a CUDA graph that captures it keeps the rows with it.
#include "common/ptx/launch.cuh"
#include "gemm/schedule.cuh"

// As many as fit the 4 KiB of arguments that every driver allows.
constexpr int ROWS_PER_LAUNCH = 18;

struct TableRows {
  Group rows[ROWS_PER_LAUNCH];
  Group* target;
  u64 count;
};

extern "C" __global__ void __launch_bounds__(WARP) write_table(const __grid_constant__ TableRows batch) {
  follow_earlier_kernels();
  if (threadIdx.x < batch.count) batch.target[threadIdx.x] = batch.rows[threadIdx.x];
}
