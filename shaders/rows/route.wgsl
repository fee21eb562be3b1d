// Chooses a token's experts. The settings are the number of experts, the scale, and the groups and how many are kept.
//
// A TEAM of threads deals out a token's experts, up to HELD each. Each expert has a key in workgroup memory, which
// orders as its merit does, and its rank is the number of keys that beat its own. So ids are distinct whatever the
// logits are. Merits are told by their bits, since a compiler may assume that none is NaN.

const OUT_OF_THE_RUNNING = 0u;
const KEY_OF_NAN = 1u;
// Beyond this an exponential is 0, and within it nothing overflows.
const NEGLIGIBLE = 87.0f;

var<workgroup> keys: array<u32, THREADS * HELD>;
var<workgroup> group_keys: array<u32, THREADS>;
// Whether the team adds its measures up, or takes the largest of them as keys.
var<private> is_summing: bool;

fn combine(left: u32, right: u32) -> u32 {
    return select(max(left, right), bitcast<u32>(bitcast<f32>(left) + bitcast<f32>(right)), is_summing);
}

// Every thread of the workgroup must call it.
fn sum_team(own: f32, thread: u32) -> f32 {
    is_summing = true;
    workgroupBarrier();
    return bitcast<f32>(combine_team(bitcast<u32>(own), thread));
}

fn merit_of(key: u32) -> f32 {
    return bitcast<f32>(select(~key, key & ~SIGN.x, key >= SIGN.x));
}

fn beats(key: u32, index: u32, other_key: u32, other_index: u32) -> bool {
    return key > other_key || (key == other_key && index < other_index);
}

// e to a power of at most 0, which may be infinite.
fn decay(power: f32) -> f32 {
    return select(exp(power), 0.0, (bitcast<u32>(power) & ~SIGN.x) > bitcast<u32>(NEGLIGIBLE));
}

fn sigmoid(logit: f32) -> f32 {
    let small = decay(-abs(logit));
    return select(1.0, small, logit < 0.0) / (1.0 + small);
}

// Its best merit or, beside a bias, the sum of its best two.
fn key_of_group(first: u32, size: u32) -> u32 {
    var leaders = vec2u();
    for (var at = first; at < first + size; at++) {
        leaders = vec2u(max(leaders.x, keys[at]), max(leaders.y, min(leaders.x, keys[at])));
    }
    if !HAS_BIAS || size == 1u {
        return leaders.x;
    }
    return select(key_of(bitcast<u32>(merit_of(leaders.x) + merit_of(leaders.y))), KEY_OF_NAN, leaders.y == KEY_OF_NAN);
}

// Takes out the experts of the groups that are not kept. Every thread of the workgroup must call it.
fn limit_groups(thread: u32) {
    let experts = dispatch.settings.x;
    let groups = dispatch.settings.z;
    let size = experts / groups;
    let leader = thread / TEAM * TEAM;
    if thread % TEAM < groups {
        group_keys[thread] = key_of_group(leader * HELD + thread % TEAM * size, size);
    }
    workgroupBarrier();
    for (var expert = thread % TEAM; expert < experts; expert += TEAM) {
        var rank = 0u;
        for (var other = 0u; other < groups; other++) {
            rank += u32(beats(group_keys[leader + other], other, group_keys[leader + expert / size], expert / size));
        }
        if rank >= dispatch.settings.w {
            keys[leader * HELD + expert] = OUT_OF_THE_RUNNING;
        }
    }
    workgroupBarrier();
}

// Every thread of the workgroup must call it.
fn choose(seat: Seat, thread: u32) {
    let experts = dispatch.settings.x;
    let member = thread % TEAM;
    let first_key = (thread - member) * HELD;

    var logits: array<u32, HELD>;
    var peak = 0u;
    for (var held = 0u; held < HELD; held++) {
        logits[held] = logit_of(seat, member + held * TEAM);
        peak = max(peak, key_of(logits[held]));
    }
    if !IS_SIGMOID {
        is_summing = false;
        peak = combine_team(peak, thread);
    }
    var scores: array<f32, HELD>;
    var total = 0.0;
    for (var held = 0u; held < HELD; held++) {
        let logit = bitcast<f32>(logits[held]);
        scores[held] = select(decay(logit - merit_of(peak)), sigmoid(logit), IS_SIGMOID);
        total += select(0.0, scores[held], member + held * TEAM < experts);
    }
    if !IS_SIGMOID {
        total = sum_team(total, thread);
    }
    for (var held = 0u; held < HELD; held++) {
        let expert = member + held * TEAM;
        scores[held] /= select(total, 1.0, IS_SIGMOID);
        // Without a bias the logits rank the experts, since they are not rounded.
        var merit = logits[held];
        if HAS_BIAS && !is_nan(vec4u(merit)).x {
            merit = bitcast<u32>(scores[held] + bitcast<f32>(float_at(BIASES, seat.matrix, 0u, min(expert, experts - 1u))));
        }
        keys[first_key + expert] = key_of(merit);
    }
    workgroupBarrier();
    if LIMITS_GROUPS {
        limit_groups(thread);
    }

    var ranks: array<u32, HELD>;
    var chosen = 0.0;
    for (var held = 0u; held < HELD; held++) {
        let expert = member + held * TEAM;
        let key = keys[first_key + expert];
        var rank = select(dispatch.columns, 0u, expert < experts);
        for (var other = 0u; other < experts; other++) {
            rank += u32(beats(keys[first_key + other], other, key, expert));
        }
        ranks[held] = rank;
        chosen += select(0.0, scores[held], rank < dispatch.columns);
    }
    var divisor = 1.0;
    if RENORMALIZES {
        divisor = sum_team(chosen, thread) + EPSILON;
    }
    for (var held = 0u; held < HELD; held++) {
        if ranks[held] < dispatch.columns && seat.matrices > 0u {
            let weight = scores[held] / divisor * bitcast<f32>(dispatch.settings.y);
            set_entry(OUTPUT, seat.matrix, seat.row, ranks[held], member + held * TEAM);
            set_entry(OUTPUT_SHARES, seat.matrix, seat.row, ranks[held], bitcast<u32>(weight));
        }
    }
}
