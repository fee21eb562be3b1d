// Copies A to the workspace, onto whole steps of K and in the order of the weights if they
// have one. The mainloop then needs no loader for unaligned or reordered activations.
#pragma once
#include "gemm/passes/copy.cuh"

extern "C" __global__ void __launch_bounds__(PASS_THREADS) copy(const __grid_constant__ Params params) {
  using Element = Choose<INPUT == Type::F32, u32, u16>;
  constexpr int ELEMENTS = CHUNK / sizeof(Element), PER_WORD = ELEMENTS / 4;
  auto reorder = [&](const Work& work, const char* row, u32 piece) {
    const int* order = reinterpret_cast<const int*>(params.extras[Role::WeightOrder]) +
                       work.group.extras[Role::WeightOrder].index(work.tile.batch, 0, 0);
    u32 words[4] = {};
#pragma unroll
    for (int at = 0; at < ELEMENTS; at++) {
      const u32 place = piece * ELEMENTS + at;
      const int column = place >= work.group.k              ? -1
                         : params.extras[Role::WeightOrder] ? order[place]
                                                            : int(place);
      if (column >= 0)
        words[at / PER_WORD] |= u32(reinterpret_cast<const Element*>(row)[column]) << at % PER_WORD * 16;
    }
    return uint4{words[0], words[1], words[2], words[3]};
  };
  copy_a_in_pieces<CHUNK, 1>(params, reorder, [](uint4 chunk, uint4* target) { __stcg(target, chunk); });
}
