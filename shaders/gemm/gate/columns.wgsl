// Which columns a tile has. With a gate, D has one for every two of the product.
//
// Where all the gates come first, the product HAS_HALVES. So has each tile: the gates of its columns of D, and then
// their ups. Gates past the last read the first ups, and nothing is made of them.

fn width_of_d(tile: Tile) -> u32 {
    return groups[tile.group].n / select(1u, 2u, HAS_HALVES || IS_INTERLEAVED);
}

// The product's column at a place across a tile of this width.
fn column_at(tile: Tile, width: u32, place: u32) -> u32 {
    if HAS_HALVES {
        let half = width / 2u;
        return tile.column * half + place % half + place / half * width_of_d(tile);
    }
    return tile.column * width + place;
}
