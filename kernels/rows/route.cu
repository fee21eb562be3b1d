// Chooses each token's experts, a warp to a token. Lanes deal the experts out in turn, and each holds up to
// HELD of them.
//
// Each expert has a key, which orders as its merit does. Each round takes the highest key and leaves the
// number of its slot there, so ids are distinct whatever the logits are.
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

// Its best merit or, with `adds_two`, the sum of its best two.
INLINE u32 key_of_group(const u32* keys, u32 size, bool adds_two) {
  u32 best = 0, second = 0;
  for (u32 at = 0; at < size; at++) second = max(second, min(best, keys[at])), best = max(best, keys[at]);
  return adds_two && size > 1 ? key_of(merit_of(best) + merit_of(second)) : best;
}

// A lane's share of one token's experts. Those past the last are out of the running, with a score of 0.
template <int HELD> class Token {
  const Route& task;
  const Span& span;
  float scores[HELD];
  u32 keys[HELD];

  // Calls `visit(at, expert)`. The most experts stay in memory, since they would take seconds to compile.
  template <class Visit> static INLINE void for_each(Visit visit) {
#pragma unroll(HELD* WARP < MOST_EXPERTS ? HELD : 1)
    for (int at = 0; at < HELD; at++) visit(at, at * WARP + lane_index());
  }

  INLINE void read(float (&values)[HELD], const Rows& rows) const {
    for_each([&](int at, u32 expert) {
      values[at] = load_float_if(expert < span.length, rows.type, rows.at(span), expert);
    });
  }

  INLINE void rank_by(const float (&merits)[HELD]) {
    for_each([&](int at, u32 expert) {
      keys[at] = expert < span.length ? key_of(merits[at]) : OUT_OF_THE_RUNNING;
    });
  }

  INLINE void take_softmax() {
    float peak = negative_infinity(), total = 0.0f;
    for_each([&](int at, u32 expert) { peak = expert < span.length ? fmaxf(peak, scores[at]) : peak; });
    peak = maximum_across(WARP, peak);
    for_each([&](int at, u32 expert) {
      total += scores[at] = expert < span.length ? expf(scores[at] - peak) : 0.0f;
    });
    total = sum_across(WARP, total);
    for_each([&](int at, u32) { scores[at] /= total; });
  }

 public:
  // Without a bias the logits rank the experts, since they are not rounded.
  INLINE Token(const Route& task, const Span& span) : task(task), span(span) {
    read(scores, task.logits);
    rank_by(scores);
    if (task.is_sigmoid)
      for_each([&](int at, u32) { scores[at] = 1.0f / (1.0f + expf(-scores[at])); });
    else
      take_softmax();
    if (!task.bias.start) return;
    float merits[HELD];
    read(merits, task.bias);
    for_each([&](int at, u32) { merits[at] += scores[at]; });
    rank_by(merits);
  }

  // Takes out the experts of the groups that are not kept. Each group has a lane.
  INLINE void limit_groups() {
    __shared__ u32 keys_of_teams[THREADS / WARP][HELD * WARP];
    u32* all_keys = keys_of_teams[threadIdx.y];
    const u32 size = span.length / task.groups, own = lane_index();
    __syncwarp();
    for_each([&](int at, u32 expert) { all_keys[expert] = keys[at]; });
    __syncwarp();
    const u32 key = own < task.groups ? key_of_group(all_keys + own * size, size, task.bias.start) : 0;
    u32 rank = 0;
    for (u32 other = 0; other < task.groups; other++) {
      const u32 other_key = __shfl_sync(WHOLE_WARP, key, other);
      rank += other_key > key || (other_key == key && other < own);
    }
    const u32 kept = __ballot_sync(WHOLE_WARP, rank < task.kept_groups);
    for_each([&](int at, u32 expert) {
      if (!(kept >> expert / size % WARP & 1)) keys[at] = OUT_OF_THE_RUNNING;
    });
  }

  INLINE void fill_slot(u32 slot) {
    u32 best = 0, leader = 0;
    for_each([&](int at, u32 expert) {
      if (keys[at] > best) best = keys[at], leader = expert;
    });
    const bool leads = best == __reduce_max_sync(WHOLE_WARP, best);
    const u32 winner = __reduce_min_sync(WHOLE_WARP, leads ? leader : ~0u);
    for_each([&](int at, u32 expert) { keys[at] = expert == winner ? slot : keys[at]; });
  }

  INLINE void write_choices() const {
    float divisor = 1.0f;
    if (task.renormalizes) {
      float sum = 0.0f;
      for_each([&](int at, u32) { sum += keys[at] < task.top ? scores[at] : 0.0f; });
      divisor = sum_across(WARP, sum) + EPSILON;
    }
    for_each([&](int at, u32 expert) {
      if (keys[at] >= task.top) return;
      reinterpret_cast<int*>(task.ids.at(span))[keys[at]] = expert;
      reinterpret_cast<float*>(task.weights.at(span))[keys[at]] = scores[at] / divisor * task.scale;
    });
  }
};

template <int HELD> INLINE void choose(const Route& task) {
  for_each_span(task.spans, [&](const Span& span) {
    if (!span.is_live) return;
    Token<HELD> token(task, span);
    if (task.kept_groups < task.groups) token.limit_groups();
    for (u32 slot = 0; slot < task.top; slot++) token.fill_slot(slot);
    token.write_choices();
  });
}

ENTRY_POINT(route_32, THREADS, Route, choose<32 / WARP>)
ENTRY_POINT(route_128, THREADS, Route, choose<128 / WARP>)
ENTRY_POINT(route_512, THREADS, Route, choose<512 / WARP>)
ENTRY_POINT(route_most, THREADS, Route, choose<MOST_EXPERTS / WARP>)
