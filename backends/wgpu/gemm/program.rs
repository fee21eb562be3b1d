//! A kernel's passes, compiled for one problem.

use std::sync::Arc;

use wgpu::Buffer;

use super::carry::{self, Carry};
use super::derive::{Deriver, SizeList};
use super::dispatch::{self, Duty, PARAMETERS, Parameters, Stint, TABLE};
use super::section::Cutter;
use super::shader;
use crate::backend::schedule::Group;
use crate::backend::{Kernel, Launch, Selection};
use crate::backends::wgpu::runtime::Runtime;
use crate::backends::wgpu::runtime::bounds::{Bounds, VECTOR_BYTES};
use crate::backends::wgpu::runtime::compiler::Pipeline;
use crate::backends::wgpu::runtime::memory::STORAGE;
use crate::backends::wgpu::runtime::runner::Director;
use crate::backends::wgpu::runtime::script::{Bound, Dispatch, Script};
use crate::backends::wgpu::runtime::shader::Binding;
use crate::backends::wgpu::runtime::window::Window;
use crate::base::Result;

pub struct Passes {
    bounds: Bounds,
    kernel: Kernel,
    group_count: usize,
    passes: Vec<Pass>,
    /// Present when the sizes lie on the device.
    deriver: Option<Deriver>,
    carry: Option<Carry>,
    /// Stands in for an output that a launch does not have, as the table does for an input.
    spare: Buffer,
}

struct Pass {
    /// Absent when K is split.
    whole: Option<Arc<Pipeline>>,
    /// The shaders that add and finish parts of K, if there is a carry and the pass multiplies.
    in_parts: Option<[Arc<Pipeline>; 2]>,
    runs_backwards: bool,
}

impl Pass {
    fn pipeline(&self, duty: Duty) -> Option<&Pipeline> {
        match (duty, &self.in_parts) {
            (Duty::Whole, _) | (Duty::Follow, None) => self.whole.as_deref(),
            (Duty::Add, Some([add, _])) => Some(add),
            (Duty::Finish, Some([_, finish])) => Some(finish),
            _ => None,
        }
    }
}

impl Passes {
    pub fn new(runtime: &Runtime, selection: &Selection) -> Result<Self> {
        let (Runtime { gpu, bounds, .. }, Selection { kernel, schedule, spec, .. }) = (runtime, selection);
        bounds.check(selection)?;
        let carry = Carry::of(runtime, selection)?;
        let pipeline = |shader| runtime.pipeline(&shader).map_err(|error| error.within(kernel));
        let compile = |shader::Pass { whole, in_parts, runs_backwards }| {
            let in_parts = match in_parts.filter(|_| carry.is_some()) {
                Some([add, finish]) => Some([pipeline(add)?, pipeline(finish)?]),
                None => None,
            };
            let whole = (schedule.order.splits == 1).then(|| pipeline(whole)).transpose()?;
            Ok(Pass { whole, in_parts, runs_backwards })
        };
        let has_one_group = schedule.groups.len() == 1 && schedule.derivation.is_none();
        let passes = shader::passes(kernel, spec, has_one_group, bounds.abilities);
        Ok(Self {
            bounds: *bounds,
            kernel: kernel.clone(),
            group_count: schedule.groups.len(),
            passes: passes.into_iter().map(compile).collect::<Result<_>>()?,
            deriver: schedule
                .derivation
                .map(|_| Deriver::new(runtime, schedule.order.group_count))
                .transpose()?,
            carry,
            spare: gpu.allocate(VECTOR_BYTES, STORAGE)?,
        })
    }

    fn dispatch<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        stint: &Stint<'a>,
        carry: Option<&Window<'a>>,
    ) -> Dispatch<'a> {
        let whole = |buffer| Bound::Window(Window::whole(buffer));
        let bind = |&binding: &Binding| match (binding, &self.deriver, carry) {
            (PARAMETERS, ..) => Bound::Script(stint.parameters.clone()),
            (TABLE, Some(deriver), _) => whole(&deriver.table),
            (_, _, Some(carry)) if binding.number() == carry::BINDING => Bound::Window(carry.clone()),
            _ => match (stint.part.bound_at(binding), binding) {
                (Some(window), _) => Bound::Window(window.clone()),
                (None, Binding::Written(_)) => whole(&self.spare),
                (None, _) => Bound::Script(stint.table.clone()),
            },
        };
        let Stint { grid, estimated_ns, .. } = *stint;
        Dispatch { pipeline, bound: pipeline.bindings.iter().map(bind).collect(), grid, estimated_ns }
    }
}

impl Director for Passes {
    fn script<'a>(&'a self, launch: &Launch<'a>) -> Result<Script<'a>> {
        let (Self { kernel, bounds, .. }, mut script) = (self, Script::new(self.bounds.alignment));
        let carry = self.carry.as_ref().map(|carry| carry.window(launch, bounds)).transpose()?;
        if carry.is_none() {
            carry::refuse_wider_strides(launch, kernel, bounds)?;
        }
        let depth = carry.as_ref().and_then(|_| bounds.depth(kernel));
        let stints = dispatch::stints(&Cutter { launch, kernel, bounds, depth }, &mut script)?;
        let deriving = self.deriver.as_ref().zip(SizeList::of(launch, bounds, &mut script)?);

        let mut derived = None;
        for pass in &self.passes {
            for index in 0..stints.len() {
                let stint = &stints[if pass.runs_backwards { stints.len() - 1 - index } else { index }];
                let Some(pipeline) = pass.pipeline(stint.duty) else { continue };
                // A derived table places the operands in one part's windows, so each part needs its own.
                if derived.replace(&stint.table) != Some(&stint.table) {
                    script
                        .dispatches
                        .extend(deriving.as_ref().map(|(deriver, sizes)| deriver.dispatch(stint, sizes)));
                }
                script.dispatches.push(self.dispatch(pipeline, stint, carry.as_ref()));
            }
        }
        Ok(script)
    }

    /// Enough if each group takes a dispatch.
    fn script_bytes(&self) -> u64 {
        let padded = |bytes: usize| (bytes as u64).next_multiple_of(self.bounds.alignment);
        let stints = if self.carry.is_some() { 3 } else { 1 };
        self.group_count as u64 * (padded(size_of::<Group>()) + stints * padded(size_of::<Parameters>()))
            + Script::SPARE_BYTES
    }
}
