// Dividing whole numbers.

fn divide_up(value: u32, divisor: u32) -> u32 {
    return (value + divisor - 1u) / divisor;
}

struct Division {
    quotient: u32,
    remainder: u32,
}

// A branch around the division for trivial divisors costs more than it saves.
fn divide(value: u32, divisor: u32) -> Division {
    let quotient = value / divisor;
    return Division(quotient, value - quotient * divisor);
}
