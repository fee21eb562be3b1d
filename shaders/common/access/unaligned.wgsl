// Moves a piece of any length that starts anywhere, word by word.
//
// The rest of a word may belong to another thread or another view. Such a word is changed by atomics that
// leave the rest alone.

fn read_four(port: Port, span: Span, places: vec4u) -> vec4u {
    let is_inside = places < vec4u(span.count);
    let positions = start_of(port, span) + select(vec4u(), places, is_inside);
    let at = positions / elements_per_word(port.data_type);
    let words = vec4u(load(port, at.x).x, load(port, at.y).x, load(port, at.z).x, load(port, at.w).x);
    return select(vec4u(), select((words >> (positions % 2u * 16u)) & vec4u(0xFFFFu), words, port.bits == 32u), is_inside);
}

// What follows the span reads as zeros.
fn read_bits(port: Port, span: Span) -> Piece {
    let low = read_four(port, span, LANES);
    let high = read_four(port, span, LANES + 4u);
    if port.bits == 32u {
        return Piece(low, high);
    }
    return Piece(vec4u(pair_up(low), pair_up(high)), vec4u());
}

fn write_masked(port: Port, index: u32, bits: u32, mask: u32) {
    if mask == 0xFFFFFFFFu {
        store(port, index, vec4u(bits));
    } else if port.bits < 32u && mask != 0u {
        and_word(port, index, ~mask);
        or_word(port, index, bits & mask);
    }
}

// What leaves each word when it moves up. Shifts count modulo 32, so the one that may reach it is halved.
fn spilled(words: vec4u, shift: vec4u) -> vec4u {
    return (words >> vec4u(1u)) >> (31u - shift);
}

// Writes the first `count` elements of `words`.
fn write_packed(port: Port, position: u32, count: u32, words: vec4u) {
    let index = position / (32u / port.bits);
    let shift = vec4u(position % (32u / port.bits) * port.bits);
    let masks = first_bits(count * port.bits);
    let later_bits = (vec4u(words.yzw, 0u) << shift) | spilled(words, shift);
    let later_masks = (vec4u(masks.yzw, 0u) << shift) | spilled(masks, shift);
    write_masked(port, index, words.x << shift.x, masks.x << shift.x);
    write_masked(port, index + 1u, later_bits.x, later_masks.x);
    if port.bits >= 8u {
        write_masked(port, index + 2u, later_bits.y, later_masks.y);
    }
    if port.bits >= 16u {
        write_masked(port, index + 3u, later_bits.z, later_masks.z);
        write_masked(port, index + 4u, later_bits.w, later_masks.w);
    }
}
