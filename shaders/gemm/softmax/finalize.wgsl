// Softmax in three passes. This epilogue leaves each logit relative to its span's peak in D, so
// logits never pass through 16 bits. softmax/adjust.wgsl finds each span's adjustment, and
// softmax/rescale.wgsl applies it.

const UNADJUSTED = select(1.0, 0.0, LOGARITHM);

fn finish_band(tile: Tile, band: ptr<function, Band>) {
    let peaks = reduce_rows(band);
    store_partials(tile, *band, peaks);
    store_band(tile, *band, bitcast<vec4u>(vec4f(UNADJUSTED)));
}
