// From a mainloop's sums to D: the other parts of K, alpha, the kernel's epilogue, then `store`.
#pragma once
#include "gemm/epilogue/split.cuh"

template <class Store>
INLINE void finish_tile(Fragment& sums, Epilogue& epilogue, const Params& params, const Work& work, int warp,
                        Store store) {
  const Patch patch(work, warp);
  // Votes and shuffles let the compiler see that these branches, and so the mainloop, are uniform.
  if (SPLITS_K && __any_sync(WHOLE_WARP, work.parts.count > 1) &&
      !add_up_parts(sums, epilogue, params, work, patch))
    return;
  Values values;
#pragma unroll
  for (int at = 0; at < Values::XS * Values::YS; at++)
    values.at(at / Values::YS, at % Values::YS) = sums.at(at / Values::YS, at % Values::YS);
  if (OUTPUT != Type::S32 && !Epilogue::takes_on_alpha(work.group)) {
    const Value alpha = work.group.alpha;
    values.for_each([&](Value& value, int, int) { value *= alpha; });
  }
  if (epilogue.apply(values, params, work, patch)) store(values, patch);
}
