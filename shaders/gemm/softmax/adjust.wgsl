// Replaces the sum in each of a row's partials with the adjustment that finishes its span.

fn finish_row(tile: Tile, row: u32, whole: Partial, member: u32, team_size: u32) {
    let first = first_partial(tile, row);
    let sums = vec4f(bitcast<f32>(whole.value));
    for (var at = first + member; at < first + groups[tile.group].clusters_n; at += team_size) {
        partials[at].value = adjustment(vec4u(partials[at].peak), vec4u(whole.peak), sums).x;
    }
}
