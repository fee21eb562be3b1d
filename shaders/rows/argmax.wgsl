// Finds the first place of each row's largest value. The threads of a TEAM take its columns in turn, HELD at a time.
// The setting is their number.

const KEY_OF_NAN = 0xFFFFFFFFu;

alias Held = array<u32, HELD>;

fn combine(left: u32, right: u32) -> u32 {
    return max(left, right);
}

// Columns past the last repeat it.
fn take_value(held: ptr<function, Held>, seat: Seat, first: u32, index: u32) {
    (*held)[index] = float_at(INPUT, seat.matrix, seat.row, min(first + index * TEAM, dispatch.settings.x - 1u));
}

// `best` is a key and its place.
fn weigh_value(held: ptr<function, Held>, best: ptr<function, vec2u>, first: u32, index: u32) {
    let key = key_of((*held)[index]);
    *best = select(*best, vec2u(key, first + index * TEAM), key > (*best).x);
}

fn run(seat: Seat, thread: u32) {
    var best = vec2u();
    for (var first = seat.member; first < dispatch.settings.x; first += HELD * TEAM) {
        var held: Held;
        each_take_value(&held, seat, first);
        each_weigh_value(&held, &best, first);
    }
    let largest = combine_team(best.x, thread);
    workgroupBarrier();
    let place = ~combine_team(select(0u, ~best.y, best.x == largest), thread);
    if seat.member == 0u && seat.matrices > 0u {
        set_entry(OUTPUT, seat.matrix, seat.row, 0u, select(place, 0xFFFFFFFFu, largest == KEY_OF_NAN));
    }
}
