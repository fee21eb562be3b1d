//! From what the flags say of the operands to the types and layouts that are run.

use super::args::ProblemArgs;
use super::point::Formats;
use super::sweep::{Sweep, expect_problems};
use super::values::{Operand, Wish};
use crate::element::DataType;
use crate::error::{Result, ensure};
use crate::problem::{Format, Operation, Signature};
use crate::region::Layout;

/// Every combination that the flags ask for, valid or not.
///
/// With `open`, what they leave unsaid of a signature is everything, and otherwise a linear layer's.
pub(super) fn expand(args: &ProblemArgs, operation: Operation, open: bool) -> Result<Vec<Formats>> {
    let a = with_runtime_types(&args.a, &args.runtime_input_datatype_a)?;
    let b = with_runtime_types(&args.b, &args.runtime_input_datatype_b)?;
    let mut wishes = Sweep::of([Operand::default(); 4]);
    for (place, list) in [&a, &b, &args.c, &args.d].into_iter().enumerate() {
        wishes = wishes.by(list, |operands, operand| operands[place] = operand)?;
    }
    let valid: Vec<_> = Signature::all().collect();
    let mut all = Vec::new();
    for operands in wishes.0 {
        let mut found = resolve(operands, operation, open)?;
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

fn with_runtime_types(operands: &[Operand], runtime_types: &[DataType]) -> Result<Vec<Operand>> {
    for stated in operands.iter().filter_map(|operand| operand.data_type.only()) {
        let agrees = runtime_types.iter().all(|&runtime| runtime == stated);
        ensure!(agrees, InvalidArgument, "an operand of {stated} cannot have another runtime input datatype");
    }
    let operands = Sweep::of(Operand::default()).by(operands, |operand, given| *operand = given)?;
    Ok(operands.by(runtime_types, |operand, runtime| operand.data_type = Wish::Only(runtime))?.0)
}

fn usually<T>(usual: T, open: bool) -> Wish<T> {
    if open { Wish::Every } else { Wish::Only(usual) }
}

fn resolve([a, b, c, d]: [Operand; 4], operation: Operation, open: bool) -> Result<Vec<Formats>> {
    let is_integer = operation == Operation::Int4;
    let usual_input = if is_integer { DataType::S4 } else { DataType::F16 };
    let inputs = match a.data_type.only().or(b.data_type.only()) {
        Some(named) => Wish::Only(named),
        None => a.data_type.or(b.data_type).or(usually(usual_input, open)),
    };
    let floats = Vec::from_iter(DataType::ALL.into_iter().filter(|data_type| data_type.is_float()));
    let layouts = |wish: Wish<Layout>, usual| wish.or(usual).among(&Layout::ALL);
    let mut all = Vec::new();
    for input in inputs.among(&DataType::ALL) {
        let output = if is_integer { DataType::I32 } else { input };
        let signature = Signature {
            operation,
            a: Format::new(input, Layout::RowMajor),
            b: Format::new(b.data_type.only().unwrap_or(input), Layout::ColumnMajor),
            d: output,
        };
        let first =
            Formats { signature, c: Format::new(output, Layout::RowMajor), d_layout: Layout::RowMajor };
        let outputs = d.data_type.or(c.data_type).or(usually(output, open)).among(&DataType::ALL);
        // C follows D, unless both were spoken of.
        let own_c_types = match (c.data_type, d.data_type) {
            (Wish::Unsaid, _) | (_, Wish::Unsaid) => Vec::new(),
            (wish, _) => wish.among(&floats),
        };
        let own_c_layouts = match (c.layout, d.layout) {
            (Wish::Unsaid, _) | (_, Wish::Unsaid) => Vec::new(),
            (wish, _) => wish.among(&Layout::ALL),
        };
        let sweep = Sweep::of(first)
            .by(&layouts(a.layout, usually(Layout::RowMajor, open)), |it, layout| {
                it.signature.a.layout = layout
            })?
            .by(&layouts(b.layout, usually(Layout::ColumnMajor, open)), |it, layout| {
                it.signature.b.layout = layout
            })?
            .by(&outputs, |it, output| (it.signature.d, it.c.data_type) = (output, output))?
            .by(&layouts(d.layout.or(c.layout), Wish::Only(Layout::RowMajor)), |it, layout| {
                (it.d_layout, it.c.layout) = (layout, layout);
            })?
            .by(&own_c_types, |it, data_type| it.c.data_type = data_type)?
            .by(&own_c_layouts, |it, layout| it.c.layout = layout)?;
        all.extend(sweep.0);
    }
    Ok(all)
}
