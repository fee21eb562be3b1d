// The pass that merges each row's partials, and hands the result to `finish_row`.
//
// The workgroups of one row of tiles deal its rows out among themselves, and each gives a row a
// team of threads: the wider D is, the fewer rows to a workgroup and the larger the team.

var<workgroup> merged: array<Partial, THREADS>;

fn merge(left: Partial, right: Partial) -> Partial {
    let peak = peak_of(max(rank_of(vec4u(left.peak)), rank_of(vec4u(right.peak))));
    let weights = weigh(vec2u(left.peak, right.peak).xyxy, peak).xy;
    return Partial(peak.x, bitcast<u32>(dot(weights, bitcast<vec2f>(vec2u(left.value, right.value)))));
}

fn run_tile(tile: Tile, thread: u32) {
    let spans = groups[tile.group].clusters_n;
    let team_size = 1u << firstLeadingBit(THREADS / divide_up(TILE_HEIGHT, spans));
    if tile.column * (THREADS / team_size) >= TILE_HEIGHT {
        return;
    }
    let member = thread % team_size;
    let row_in_tile = tile.column * (THREADS / team_size) + thread / team_size;
    let row = tile.row * TILE_HEIGHT + row_in_tile;
    let has_row = row_in_tile < TILE_HEIGHT && row < groups[tile.group].m;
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

    if has_row {
        finish_row(tile, row, merged[thread - member], member, team_size);
    }
}
