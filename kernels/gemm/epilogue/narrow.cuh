// Rounds D to a narrow float and stores it, with a scale for each 16 or 32 values of a row if the
// launch has them. `Gemm::d_scales` has the formulas. Four lanes hold a row between them.
#pragma once
#include "common/lanes.cuh"
#include "common/narrow.cuh"
#include "gemm/epilogue/add_c.cuh"
#include "gemm/epilogue/epilogue.cuh"

static_assert(!TRANSPOSED && WARP_Y % 32 == 0, "a block of a row must lie within four lanes");

using Output = Narrow<OUTPUT>;

// Returns the scale as it will be read back.
INLINE float store_scale(const Params& params, i64 index, u32 largest_bits, bool stores) {
  const bool is_finite = largest_bits < bits_of(-negative_infinity());
  const float scale = is_finite ? __uint_as_float(largest_bits) / Output::LARGEST : not_a_number();
  const Type type = params.d_scaling.type;
  if (type == Type::F32) {
    if (stores) store_element<Type::F32>(params.extras[Role::DScales], index, scale);
    return scale;
  }
  const u32 code = type == Type::UE8M0 ? encode_ue8m0(scale) : Narrow<Type::E4M3>::encode(scale);
  if (stores) params.extras[Role::DScales][index] = code;
  return type == Type::UE8M0 ? decode_ue8m0(code) : Narrow<Type::E4M3>::decode(code);
}

// Divides the 32 columns from the thread's j-th y of its i-th row by their scales.
INLINE void scale_blocks(Values& values, const Params& params, const Group& group, const Patch& patch, int i,
                         int j) {
  // Sizes order as their bits do, with NaN above infinity.
  u32 largest[2] = {};
#pragma unroll
  for (int at = 0; at < 8; at++) {
    const u32 size = Values::y_offset(j + at) < patch.ys_left ? bits_of(fabsf(values.at(i, j + at))) : 0;
    largest[at / 4] = max(largest[at / 4], size);
  }
  largest[0] = maximum_across(4, largest[0]), largest[1] = maximum_across(4, largest[1]);
  const bool is_one_block = params.d_scaling.length == 32;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int x = Values::x_offset(i), y = Values::y_offset(j + 4 * half);
    const i64 index = group.extras[Role::DScales].index(patch.batch, patch.row + x,
                                                        (patch.column + y) >> (4 + is_one_block));
    const bool stores = lane_index() % 4 == 0 && patch.holds(x, y) && !(is_one_block && half);
    const float scale =
        store_scale(params, index, is_one_block ? max(largest[0], largest[1]) : largest[half], stores);
    // A tiny scale's reciprocal would overflow.
    const float boost = scale < 0x1p-100f ? 0x1p64f : 1.0f, reciprocal = __frcp_rn(scale * boost);
#pragma unroll
    for (int at = j + 4 * half; at < j + 4 * half + 4; at++)
      values.at(i, at) = scale > 0.0f ? values.at(i, at) * boost * reciprocal : 0.0f;
  }
}

// Stores eight codes, two from each of four lanes. `wanted_bits` of them lie within D.
INLINE void store_codes(char* target, u32 pair, int wanted_bits) {
  const int own = lane_index() % 4;
  const u64 codes = across_lanes(4, u64(pair) << (2 * Output::BITS * own),
                                 [](u64 left, u64 right) { return left | right; });
#pragma unroll
  for (int later = 0; later < Output::BITS; later += 4) {
    const int byte = own + later, bits_left = min(wanted_bits, 8 * Output::BITS) - 8 * byte;
    const u32 kept = ~0u << min(max(bits_left, 0), 8);
    if (bits_left > 0)
      target[byte] = ((codes >> 8 * byte) & ~kept) | (bits_left < 8 ? target[byte] & kept : 0);
  }
}

struct Epilogue : PlainEpilogue {
  INLINE bool apply(Values& values, const Params& params, const Work& work, const Patch& patch) {
    const Group& group = work.group;
    add_c(values, params, group, patch);
    const int before_own = lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Values::XS; i++) {
      const int x = Values::x_offset(i), columns = x < patch.xs_left ? patch.ys_left + before_own : 0;
      char* row = params.d + bytes_of<OUTPUT>(group.d.index(patch.batch, patch.row + x, 0)) +
                  bytes_of<OUTPUT>(patch.column - before_own);
#pragma unroll
      for (int j = 0; j < Values::YS; j += 2) {
        if (params.extras[Role::DScales] && j % 8 == 0) scale_blocks(values, params, group, patch, i, j);
        const int y = Values::y_offset(j);
        const u32 pair = Output::encode(values.at(i, j)) | Output::encode(values.at(i, j + 1))
                                                               << Output::BITS;
        store_codes(row + bytes_of<OUTPUT>(y), pair, max(columns - y, 0) * Output::BITS);
      }
    }
    return false;
  }
};
