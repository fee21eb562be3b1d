// Chooses each token's experts, a warp to a token. Lanes deal the experts out in turn.
//
// Each expert has a key in shared memory, which orders as its merit does. Each round takes the highest
// key and leaves the number of its slot there, so ids are distinct whatever the logits are.
#include "rows/keys.cuh"
#include "rows/spans.cuh"

constexpr int THREADS = 128;
constexpr float EPSILON = 1e-20f;

// Both lie above every slot, and below the key of minus infinity.
constexpr u32 OUT_OF_THE_RUNNING = MOST_EXPERTS, KEY_OF_NAN = MOST_EXPERTS + 1;

struct Route {
  Spans spans;
  Rows logits, ids, weights, bias;
  u32 top, is_sigmoid, renormalizes, groups, kept_groups;
  float scale;
};

INLINE u32 key_of(float merit) { return key_of(merit, KEY_OF_NAN); }

INLINE float merit_of(u32 key) { return __uint_as_float(key >= SIGN ? key & ~SIGN : ~key); }

// One token's logits and their scores.
struct Token {
  const Route& task;
  const Span& span;
  float peak = negative_infinity(), total = 0.0f;

  // Calls `visit(expert)` on this lane's.
  template <class Visit> INLINE void for_each(Visit visit) const {
    for (u32 expert = lane_index(); expert < span.length; expert += WARP) visit(expert);
  }

  INLINE float logit(u32 expert) const { return load_float(task.logits.type, task.logits.at(span), expert); }

  INLINE void prepare_softmax() {
    for_each([&](u32 expert) { peak = fmaxf(peak, logit(expert)); });
    peak = maximum_across(WARP, peak);
    for_each([&](u32 expert) { total += expf(logit(expert) - peak); });
    total = sum_across(WARP, total);
  }

  INLINE float score(u32 expert) const {
    return task.is_sigmoid ? 1.0f / (1.0f + expf(-logit(expert))) : expf(logit(expert) - peak) / total;
  }

  // Without a bias the logits rank the experts, since they are not rounded.
  INLINE float merit(u32 expert) const {
    if (!task.bias.start) return logit(expert);
    return score(expert) + load_float(task.bias.type, task.bias.at(span), expert);
  }
};

// Its best merit or, with `adds_two`, the sum of its best two.
INLINE u32 key_of_group(const u32* keys, u32 size, bool adds_two) {
  u32 best = 0, second = 0;
  for (u32 at = 0; at < size; at++) second = max(second, min(best, keys[at])), best = max(best, keys[at]);
  return adds_two && size > 1 ? key_of(merit_of(best) + merit_of(second)) : best;
}

// Takes out the experts of the groups that are not kept. Each group has a lane.
INLINE void limit_groups(const Token& token, u32* keys) {
  const u32 groups = token.task.groups, size = token.span.length / groups, own = lane_index();
  __syncwarp();
  const u32 key = own < groups ? key_of_group(keys + own * size, size, token.task.bias.start) : 0;
  u32 rank = 0;
  for (u32 other = 0; other < groups; other++) {
    const u32 other_key = __shfl_sync(WHOLE_WARP, key, other);
    rank += other_key > key || (other_key == key && other < own);
  }
  const u32 kept = __ballot_sync(WHOLE_WARP, rank < token.task.kept_groups);
  __syncwarp();
  token.for_each([&](u32 expert) {
    if (!(kept >> expert / size & 1)) keys[expert] = OUT_OF_THE_RUNNING;
  });
}

INLINE void fill_slot(const Token& token, u32* keys, u32 slot) {
  u32 best = 0, leader = 0;
  token.for_each([&](u32 expert) {
    if (keys[expert] > best) best = keys[expert], leader = expert;
  });
  const bool leads = best == __reduce_max_sync(WHOLE_WARP, best);
  const u32 winner = __reduce_min_sync(WHOLE_WARP, leads ? leader : ~0u);
  if (winner % WARP == lane_index()) keys[winner] = slot;
}

INLINE void choose(const Route& task) {
  __shared__ u32 keys_of_teams[THREADS / WARP][MOST_EXPERTS];
  u32* keys = keys_of_teams[threadIdx.y];
  for_each_span(task.spans, [&](const Span& span) {
    if (!span.is_live) return;
    Token token = {task, span};
    if (!task.is_sigmoid) token.prepare_softmax();
    token.for_each([&](u32 expert) { keys[expert] = key_of(token.merit(expert)); });
    if (task.kept_groups < task.groups) limit_groups(token, keys);
    for (u32 slot = 0; slot < task.top; slot++) fill_slot(token, keys, slot);

    float divisor = 1.0f;
    if (task.renormalizes) {
      float sum = 0.0f;
      token.for_each([&](u32 expert) { sum += keys[expert] < task.top ? token.score(expert) : 0.0f; });
      divisor = sum_across(WARP, sum) + EPSILON;
    }
    token.for_each([&](u32 expert) {
      if (keys[expert] >= task.top) return;
      reinterpret_cast<int*>(task.ids.at(span))[keys[expert]] = expert;
      reinterpret_cast<float*>(task.weights.at(span))[keys[expert]] =
          token.score(expert) / divisor * task.scale;
    });
  });
}

ENTRY_POINT(route, THREADS, Route, choose)
