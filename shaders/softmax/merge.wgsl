// The softmax's second pass: turns each partial's sum into the factor that finishes its part of D.
//
// The workgroups of one row of tiles deal its rows out among themselves, and each gives a row a
// team of threads: the wider D is, the fewer rows to a workgroup and the larger the team.

var<workgroup> merged: array<Partial, THREADS>;

fn merge(left: Partial, right: Partial) -> Partial {
    let peak = raise_peaks(vec4u(left.peak), vec4u(right.peak));
    let weights = weigh(vec2u(left.peak, right.peak).xyxy, peak).xy;
    return Partial(peak.x, bitcast<u32>(dot(weights, bitcast<vec2f>(vec2u(left.value, right.value)))));
}

fn factor_of(part: Partial, whole: Partial) -> u32 {
    // Only a fully masked row sums to less than 1, and its weights are all zero.
    let factor = weigh(vec4u(part.peak), vec4u(whole.peak)).x / max(bitcast<f32>(whole.value), 0.5);
    return select(bitcast<u32>(factor), NOT_A_NUMBER.x, whole.peak == INFINITY.x);
}

fn run_tile(tile: Tile, thread: u32) {
    let spans = groups[tile.group].clusters_n;
    let team_size = 1u << firstLeadingBit(THREADS / divide_up(TILE, spans));
    let member = thread % team_size;
    let row_in_tile = tile.column * (THREADS / team_size) + thread / team_size;
    let row = tile.row * TILE + row_in_tile;
    let has_row = row_in_tile < TILE && row < groups[tile.group].m;
    let first = first_partial(tile, row);
    let end = select(0u, spans, has_row);

    var own = Partial(MASKED.x, 0u);
    for (var span = member; span < end; span += team_size) {
        own = merge(own, partials[first + span]);
    }
    merged[thread] = own;
    workgroupBarrier();
    for (var distance = team_size / 2u; distance > 0u; distance /= 2u) {
        if member < distance {
            merged[thread] = merge(merged[thread], merged[thread + distance]);
        }
        workgroupBarrier();
    }

    let whole = merged[thread - member];
    for (var span = member; span < end; span += team_size) {
        partials[first + span].value = factor_of(partials[first + span], whole);
    }
}
