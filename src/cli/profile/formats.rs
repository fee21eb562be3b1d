//! From what the flags say of the operands to the types and layouts that are run.

use super::args::ProblemArgs;
use super::point::Formats;
use super::sweep::{Sweep, expect_problems};
use super::values::{FormatWish, Wish};
use crate::base::{DataType, Layout, Result, ensure};
use crate::spec::{Format, Operation, Problem, Signature};

/// What the flags ask for among some operations: of each that they fit, or else of the first.
pub(super) fn among(args: &ProblemArgs, operations: &[Operation], open: bool) -> Result<Vec<Vec<Formats>>> {
    let each = operations.iter().map(|&operation| expand(args, operation, open));
    Ok(fitting_or_first(each.collect::<Result<_>>()?, |formats| formats))
}

/// Those with any valid formats. If there is none, one stays to be told why.
pub(super) fn fitting_or_first<T>(mut all: Vec<T>, formats: impl Fn(&T) -> &Vec<Formats>) -> Vec<T> {
    let valid: Vec<_> = Signature::valid().collect();
    let fits = |item: &T| formats(item).iter().any(|formats| valid.contains(&formats.signature));
    match all.iter().any(fits) {
        true => all.retain(fits),
        false => all.truncate(1),
    }
    all
}

/// Every combination that the flags ask for, valid or not.
///
/// With `open`, what they leave unsaid of a signature is everything, and otherwise a linear layer's.
fn expand(args: &ProblemArgs, operation: Operation, open: bool) -> Result<Vec<Formats>> {
    let a = with_runtime_types(&args.a, &args.runtime_input_datatype_a)?;
    let b = with_runtime_types(&args.b, &args.runtime_input_datatype_b)?;
    let [c, d] = [&args.c, &args.d].map(|list| list.iter().flat_map(|operand| operand.spelt_out()).collect());
    let is_void = |operand: &FormatWish| operand.is_void;
    ensure!(![&a, &b, &d].into_iter().flatten().any(is_void), InvalidArgument, "only C can be void");
    ensure!(
        !args.c.iter().any(is_void) || args.beta.iter().all(|&beta| beta == 0.0),
        InvalidArgument,
        "--C=void leaves nothing for --beta to scale"
    );
    let mut wishes = Sweep::of([FormatWish::default(); 4]);
    for (place, list) in [&a, &b, &c, &d].into_iter().enumerate() {
        wishes = wishes.by(list, |operands, operand| operands[place] = operand)?;
    }
    let valid: Vec<_> = Signature::valid().collect();
    let mut all = Vec::new();
    for operands in wishes.0 {
        let is_narrow = |operand: &FormatWish| operand.data_type.only().is_some_and(DataType::is_narrow);
        let kinds: &[_] = match operation {
            Operation::Gemm if args.has_scalings() || operands[..2].iter().any(is_narrow) => {
                &[Operation::Narrow]
            }
            Operation::Gemm if open => &[Operation::Gemm, Operation::Narrow],
            _ => &[operation],
        };
        let found = kinds.iter().map(|&kind| resolve(operands, kind, open));
        let mut found = found.collect::<Result<Vec<_>>>()?.concat();
        // A wildcard stands for the valid cases. If there is none, one stays to be told why.
        match found.iter().any(|formats| valid.contains(&formats.signature)) {
            true => found.retain(|formats| valid.contains(&formats.signature)),
            false => found.truncate(1),
        }
        all.extend(found);
        expect_problems(all.len() as u128)?;
    }
    Ok(all)
}

fn with_runtime_types(operands: &[FormatWish], runtime_types: &[DataType]) -> Result<Vec<FormatWish>> {
    for stated in operands.iter().filter_map(|operand| operand.data_type.only()) {
        let agrees = runtime_types.iter().all(|&runtime| runtime == stated);
        ensure!(agrees, InvalidArgument, "an operand of {stated} cannot have another runtime input datatype");
    }
    if runtime_types.is_empty() {
        return Ok(operands.iter().flat_map(|operand| operand.spelt_out()).collect());
    }
    for width in operands.iter().filter_map(|operand| operand.width) {
        let agrees = runtime_types.iter().all(|runtime| runtime.is_narrow() && runtime.bits() == width);
        ensure!(
            agrees,
            InvalidArgument,
            "an operand of f{width} needs a runtime input datatype of {width} bits"
        );
    }
    let operands = Sweep::of(FormatWish::default()).by(operands, |operand, given| *operand = given)?;
    Ok(operands.by(runtime_types, |operand, runtime| operand.data_type = Wish::Only(runtime))?.0)
}

fn usually<T>(usual: T, open: bool) -> Wish<T> {
    if open { Wish::Every } else { Wish::Only(usual) }
}

fn resolve([a, b, c, d]: [FormatWish; 4], operation: Operation, open: bool) -> Result<Vec<Formats>> {
    let usual_input = match operation {
        Operation::Int4 => DataType::S4,
        Operation::Narrow => DataType::E4M3,
        _ => DataType::F16,
    };
    // The weights' type says nothing of the activations'.
    let like_a = if operation == Operation::W4A16 { Wish::Unsaid } else { b.data_type };
    let inputs = match a.data_type.only().or(like_a.only()) {
        Some(named) => Wish::Only(named),
        None => a.data_type.or(like_a).or(usually(usual_input, open)),
    };
    let floats = Vec::from_iter(DataType::ALL.into_iter().filter(|data_type| data_type.is_wide_float()));
    let layouts = |wish: Wish<Layout>, usual| wish.or(usual).among(&Layout::ALL);
    let mut all = Vec::new();
    for input in inputs.among(&DataType::ALL) {
        let mut signature = Problem::new(operation, input, [[0; 3]]).signature();
        signature.b.data_type = b.data_type.only().unwrap_or(signature.b.data_type);
        let b_types = match operation {
            Operation::Narrow => b.data_type.or(usually(signature.b.data_type, open)).among(&DataType::ALL),
            _ => Vec::new(),
        };
        let output = signature.d;
        let first =
            Formats { signature, c: Format::new(output, Layout::RowMajor), d_layout: Layout::RowMajor };
        let outputs = d.data_type.or(c.data_type).or(usually(output, open)).among(&DataType::ALL);
        // C follows D, unless both were spoken of or D is narrow.
        let own_c_types = match (c.data_type, d.data_type) {
            (Wish::Unsaid, _) | (_, Wish::Unsaid) => Vec::new(),
            (wish, _) => wish.among(&floats),
        };
        let own_c_layouts = match (c.layout, d.layout) {
            (Wish::Unsaid, _) | (_, Wish::Unsaid) => Vec::new(),
            (wish, _) => wish.among(&Layout::ALL),
        };
        let sweep = Sweep::of(first)
            .by(&b_types, |it, data_type| it.signature.b.data_type = data_type)?
            .by(&layouts(a.layout, usually(Layout::RowMajor, open)), |it, layout| {
                it.signature.a.layout = layout
            })?
            .by(&layouts(b.layout, usually(Layout::ColumnMajor, open)), |it, layout| {
                it.signature.b.layout = layout
            })?
            .by(&outputs, |it, output| {
                (it.signature.d, it.c.data_type) =
                    (output, if output.is_narrow() { DataType::F32 } else { output });
            })?
            .by(&layouts(d.layout.or(c.layout), Wish::Only(Layout::RowMajor)), |it, layout| {
                (it.d_layout, it.c.layout) = (layout, layout);
            })?
            .by(&own_c_types, |it, data_type| it.c.data_type = data_type)?
            .by(&own_c_layouts, |it, layout| it.c.layout = layout)?;
        all.extend(sweep.0);
    }
    Ok(all)
}
