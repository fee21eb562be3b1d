// ACTIVATION, four values at a time. All but ReLU multiply their argument by a factor between 0 and 1.

// Beyond this every factor is 0 or 1, and within it nothing overflows.
const SETTLED = 80.0;

// Of a value below `x`, to within 2^-23, by formula 26.2.17 of Abramowitz and Stegun.
fn normal_probability(x: vec4f) -> vec4f {
    let t = 1.0 / (1.0 + 0.2316419 * abs(x));
    let series = t * (0.1274148 + t * (-0.14224837 + t * (0.7107069 + t * (-0.726576 + t * 0.5307027))));
    let tail = series * exp(-0.5 * x * x);
    return select(1.0 - tail, tail, x < vec4f());
}

fn logistic(logits: vec4f) -> vec4f {
    return select(1.0 / (1.0 + exp(min(-logits, vec4f(SETTLED)))), vec4f(), logits <= vec4f(-SETTLED));
}

fn factor_of(x: vec4f) -> vec4f {
    if ACTIVATION == GELU {
        return normal_probability(x);
    }
    // Half of one plus tanh is the logistic function of twice the argument.
    return logistic(x * select(vec4f(SLOPE), 1.5957692 + 0.071354814 * x * x, ACTIVATION == GELU_TANH));
}

fn activate_four(bits: vec4u) -> vec4u {
    let rectified = select(bits, vec4u(), (bits >= SIGN) & !is_nan(bits));
    if ACTIVATION == RELU {
        return rectified;
    }
    let x = bitcast<vec4f>(bits);
    let product = x * factor_of(clamp(x, vec4f(-SETTLED), vec4f(SETTLED)));
    return select(bitcast<vec4u>(product), rectified, (bits & INFINITY) == INFINITY);
}
