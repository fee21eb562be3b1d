//! Running one operation on lent tensors.

use warpweft::{DataType, Error, ErrorKind, Gate, Result, Steps, ViewMut};

use crate::argument::Argument;
use crate::layer::Uploaded;
use crate::lent::{Arrangement, Bound, Form, Lent};
use crate::queue::{Kept, Queue};
use crate::{Description, Layer, Site, Tensor};

/// An operation, with the settings that its plan depends on. Floats are their bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    Linear,
    /// With the axes of its two operands.
    Grouped([usize; 2]),
    Softmax {
        is_causal: bool,
    },
    Moe(Gate),
    Attention {
        heads: [usize; 2],
        size: usize,
        is_causal: bool,
        scale: Option<u32>,
        softcap: Option<u32>,
    },
}

impl Operation {
    /// Once a call has been planned, only its indices can be invalid.
    fn blame(self, cause: Error) -> Error {
        match (self, cause.kind()) {
            (Self::Grouped(_), ErrorKind::InvalidArgument) => error!(InvalidArgument, "offs: {cause}"),
            (Self::Moe(_), ErrorKind::InvalidArgument) => error!(InvalidArgument, "ids: {cause}"),
            _ => cause,
        }
    }
}

/// What a plan serves. Calls that are alike get the same kernels, and so the same bits, whatever came before.
#[derive(PartialEq, Eq, Hash)]
pub struct Key(Operation, Vec<Option<Trait>>);

#[derive(PartialEq, Eq, Hash)]
enum Trait {
    Arrangement(Arrangement),
    Type(DataType),
    Layer(crate::layer::Kind, DataType),
}

/// An operand before its device is known.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Tensor(Lent),
    Layer(&'a Layer),
    Absent,
}

impl From<Option<Lent>> for Input<'_> {
    fn from(lent: Option<Lent>) -> Self {
        lent.map_or(Self::Absent, Self::Tensor)
    }
}

/// The same on its device.
pub enum Operand {
    Tensor(Bound),
    Layer(std::sync::Arc<Uploaded>),
    Absent,
}

impl Operand {
    pub fn given(&self) -> Option<&Bound> {
        if let Self::Tensor(bound) = self { Some(bound) } else { None }
    }

    /// For an input that is always a tensor.
    pub fn tensor(&self) -> &Bound {
        self.given().expect("the operation has lent a tensor")
    }
}

/// Makes a result of this `shape` in the `first` argument's type and place, and has `describe` write it.
///
/// It gets the result in that `form`. The tensors of the `inputs` must outlive the call.
pub fn run<T: Tensor, const N: usize>(
    operation: Operation,
    first: &Argument<'_, T>,
    inputs: [Input<'_>; N],
    (shape, form): (&[usize], Form),
    describe: impl Fn(&mut Steps<'_>, &[Operand; N], ViewMut<'_>) -> Result<()> + Send,
) -> Result<T, T::Error> {
    let (site, data_type, mut result) = (first.tensor.site()?, first.data_type, first.tensor.empty(shape)?);
    let address = result.address_mut()?;
    let Description { shape, strides, .. } = result.description();
    let output = Lent::fit(form, data_type, address, shape, strides).expect("a new tensor is dense");
    // SAFETY: the tensors outlive this, lie in the place of the first, and only the new one is written.
    first.tensor.unlocked(move || unsafe { run_at(&site, operation, inputs, output, describe) })?;
    Ok(result)
}

fn key_of(operation: Operation, inputs: &[Input<'_>], output: Lent) -> Key {
    let data_type = output.arrangement.data_type;
    let trait_of = |input: &Input<'_>| match (input, operation) {
        // One plan of attention serves every length.
        (Input::Tensor(lent), Operation::Attention { .. }) => Some(Trait::Type(lent.arrangement.data_type)),
        (Input::Tensor(lent), _) => Some(Trait::Arrangement(lent.arrangement)),
        (Input::Layer(layer), _) => Some(Trait::Layer(layer.kind(), data_type)),
        (Input::Absent, _) => None,
    };
    Key(operation, inputs.iter().chain([&Input::Tensor(output)]).map(trait_of).collect())
}

/// # Safety
///
/// As for [`Lent::bind`] and [`Lent::copy_back`].
unsafe fn run_at<const N: usize>(
    site: &Site,
    operation: Operation,
    inputs: [Input<'_>; N],
    output: Lent,
    describe: impl Fn(&mut Steps<'_>, &[Operand; N], ViewMut<'_>) -> Result<()>,
) -> Result<()> {
    let queue = Queue::at(site)?;
    queue.poll()?;
    let mut operands = [const { Operand::Absent }; N];
    for (operand, input) in operands.iter_mut().zip(inputs) {
        *operand = match input {
            // SAFETY: the caller's promises.
            Input::Tensor(lent) => Operand::Tensor(unsafe { lent.bind(&queue.device, site, true) }?),
            Input::Layer(layer) => Operand::Layer(layer.on(&queue, site, output.arrangement.data_type)?),
            Input::Absent => continue,
        };
    }
    // SAFETY: the caller's promises.
    let mut result = unsafe { output.bind(&queue.device, site, false) }?;
    let mut push =
        |steps: &mut Steps<'_>| describe(steps, &operands, result.matrix.region_mut(result.region)?);

    let key = key_of(operation, &inputs, output);
    let (mut kept, is_new) = match queue.take(&key) {
        Some(kept) => (kept, false),
        None => (Kept::new(queue.device.plan_sequence(&mut push)?), true),
    };
    if let Site::Cuda { is_captured: true, .. } = site {
        kept.was_captured = true;
        // Like the plan, a layer must outlive the graph, and its caller may well have dropped it by then.
        for operand in &operands {
            if let Operand::Layer(uploaded) = operand {
                std::mem::forget(uploaded.clone());
            }
        }
    }
    let outcome = kept.sequence().run(push);
    queue.put_back(key, kept, is_new);
    let outcome = match site {
        // SAFETY: the caller's promises, for a site whose tensors are the host's.
        Site::Copied(_) => outcome.and_then(|()| unsafe { output.copy_back(&result) }),
        _ => outcome,
    };
    outcome.map_err(|cause| operation.blame(cause))
}
