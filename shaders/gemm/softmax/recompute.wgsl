// Softmax that multiplies twice and writes once, which pays when K is short. The first product
// leaves only partials, softmax/adjust.wgsl turns them into adjustments, and the second writes D.

fn finish_band(tile: Tile, band: ptr<function, Band>) {
    if IS_LAST_PASS {
        let spans = read_partials(tile, (*band).corner.y);
        make_relative(band, spans[0]);
        store_band(tile, *band, spans[1]);
    } else {
        let peaks = reduce_rows(band);
        store_partials(tile, *band, peaks);
    }
}
