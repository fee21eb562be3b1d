// Copies a narrow A and B to the workspace as bf16, times their block scales, for a plain mainloop to
// multiply. A code and a scale of ue8m0 or e4m3 have at most eight significant bits between them, so that is
// exact.
#pragma once
#include "common/narrow.cuh"
#include "gemm/passes/copy.cuh"

// The codes of one piece, which share a scale.
constexpr int EXPANDED = 16;

// An operand's scales in one matrix.
struct LineScales {
  const Scaling& scaling;
  const char* first;
  u32 line_stride, k_stride;

  INLINE u32 code_at(u32 line, u32 k) const {
    const u64 index = u64(line / scaling.lines) * line_stride + u64(k / scaling.length) * k_stride;
    return first ? reinterpret_cast<const unsigned char*>(first)[index] : 0;
  }

  INLINE float decode(u32 code) const {
    return !first                        ? 1.0f
           : scaling.type == Type::UE8M0 ? decode_ue8m0(code)
                                         : Narrow<Type::E4M3>::decode(code);
  }
};

template <Type TYPE>
INLINE void expand(const Work& work, Lines given, Lines copied, LineShare share, LineScales scales) {
  struct Fetched {
    LooseChunk codes;
    u32 scale;
  };
  auto fetch = [&](const char* start, u32 line, u32 piece) {
    const u32 first = piece * EXPANDED, k = work.group.k;
    const int wanted_bits = min(max(int(k - first), 0), EXPANDED) * bits(TYPE);
    return Fetched{LooseChunk::fetch(start + bytes_of<TYPE>(first), wanted_bits),
                   scales.code_at(line, min(first, k - 1))};
  };
  auto store = [&](const Fetched& fetched, uint4* target) {
    const uint4 codes = fetched.codes.realigned();
    const u32 words[4] = {codes.x, codes.y, codes.z, codes.w};
    const u32 scale = repeat_half(bits_of(scales.decode(fetched.scale)) >> 16);
    auto pair = [&](int number) {
      return fma_pairs<DECODED>(Narrow<TYPE>::template decode_packed<DECODED>(words, number), scale, 0);
    };
    __stcg(target, {pair(0), pair(1), pair(2), pair(3)});
    __stcg(target + 1, {pair(4), pair(5), pair(6), pair(7)});
  };
  copy_in_pieces<2 * CHUNK, 4>(work, given, copied, share, fetch, store);
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS) copy(const __grid_constant__ Params params) {
  for_each_tile(params, [&](const Work& work) {
    const Group& group = work.group;
    auto first_of = [&](int role) {
      return params.extras[role] ? params.extras[role] + group.extras[role].index(work.tile.batch, 0, 0)
                                 : nullptr;
    };
    const Placement &of_a = group.extras[Role::AScales], &of_b = group.extras[Role::BScales];
    expand<INPUT>(work, given_lines_of_a(params, group), lines_of_a(params, group), LineShare::of_rows(work),
                  {params.a_scaling, first_of(Role::AScales), of_a.row_stride, of_a.column_stride});
    expand<B_INPUT>(work, given_lines_of_b(params, group), lines_of_b(params, group),
                    LineShare::of_columns(work),
                    {params.b_scaling, first_of(Role::BScales), of_b.column_stride, of_b.row_stride});
  });
}
