//! The pass that derives the table from sizes on the device.

use std::ops::Range;
use std::sync::Arc;

use wgpu::Buffer;

use super::dispatch::{PARAMETERS, Stint, TABLE};
use super::footprint::Footprint;
use crate::backend::Launch;
use crate::backend::schedule::{Derivation, Group};
use crate::backends::wgpu::runtime::Runtime;
use crate::backends::wgpu::runtime::bounds::Bounds;
use crate::backends::wgpu::runtime::compiler::Pipeline;
use crate::backends::wgpu::runtime::fault::{self, FAULT};
use crate::backends::wgpu::runtime::memory::STORAGE;
use crate::backends::wgpu::runtime::script::{Bound, Dispatch, Script};
use crate::backends::wgpu::runtime::shader::{Binding, Shader, files};
use crate::backends::wgpu::runtime::window::Window;
use crate::base::Result;
use crate::spec::Role;

const DERIVATION: Binding = Binding::Read(3);
const DERIVED: Binding = Binding::Written(4);

/// All kernels share it.
pub fn shader() -> Shader {
    files!("common/divide", "gemm/schedule", "gemm/derive").binds([
        TABLE,
        PARAMETERS,
        DERIVATION,
        DERIVED,
        Role::Sizes.into(),
    ]) + fault::reporter()
}

/// The pass, with its table for one problem.
pub struct Deriver {
    pipeline: Arc<Pipeline>,
    /// The live groups, which the later passes read in place of the capacity.
    pub table: Buffer,
    report: Buffer,
}

/// A launch's sizes on the device, and the bytes of its script that hold their [`Derivation`].
pub struct SizeList<'a> {
    window: Window<'a>,
    derivation: Range<u64>,
}

impl<'a> SizeList<'a> {
    pub fn of(launch: &Launch<'a>, bounds: &Bounds, script: &mut Script<'_>) -> Result<Option<Self>> {
        let Some((list, mut derivation)) = Footprint::of_sizes(launch)?.zip(launch.schedule.derivation)
        else {
            return Ok(None);
        };
        let window = list.window([0; 4], [0; 4], bounds.alignment);
        if window.len() > bounds.reach {
            return Err(bounds.past_reach(list.role, window.len()));
        }
        derivation.sizes.offset = list.offset_in(&window);
        Ok(Some(Self { window, derivation: script.append::<Derivation>(&[derivation]) }))
    }
}

impl Deriver {
    pub fn new(runtime: &Runtime, rows: u32) -> Result<Self> {
        Ok(Self {
            pipeline: runtime.pipeline(&shader())?,
            table: runtime.gpu.allocate(u64::from(rows.max(1)) * size_of::<Group>() as u64, STORAGE)?,
            report: runtime.fault.report.clone(),
        })
    }

    /// Derives the table from the capacity as a stint places it.
    pub fn dispatch<'a>(&'a self, stint: &Stint<'_>, sizes: &SizeList<'a>) -> Dispatch<'a> {
        let bound = self.pipeline.bindings.iter().map(|&binding| match binding {
            TABLE => Bound::Script(stint.table.clone()),
            PARAMETERS => Bound::Script(stint.parameters.clone()),
            DERIVATION => Bound::Script(sizes.derivation.clone()),
            DERIVED => Bound::Window(Window::whole(&self.table)),
            FAULT => Bound::Window(Window::whole(&self.report)),
            _ => Bound::Window(sizes.window.clone()),
        });
        Dispatch { pipeline: &self.pipeline, bound: bound.collect(), grid: [1, 1], estimated_ns: 0.0 }
    }
}
