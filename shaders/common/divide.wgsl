// Dividing whole numbers.

fn divide_up(value: u32, divisor: u32) -> u32 {
    return (value + divisor - 1u) / divisor;
}

struct Division {
    quotient: u32,
    remainder: u32,
}

// A GPU takes some twenty instructions to divide, and a workgroup's first load waits for ten divisions. Most are trivial.
fn divide(value: u32, divisor: u32) -> Division {
    var quotient = value >> firstTrailingBit(divisor);
    if value < divisor {
        quotient = 0u;
    } else if countOneBits(divisor) > 1u {
        quotient = value / divisor;
    }
    return Division(quotient, value - quotient * divisor);
}
