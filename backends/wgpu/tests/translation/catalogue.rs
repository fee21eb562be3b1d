//! The shaders that devices of each platform are given.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use rayon::prelude::*;

use crate::backends::wgpu::attention::shader::Pass;
use crate::backends::wgpu::gemm::shader::{passes, samples};
use crate::backends::wgpu::gemm::{derive, kernels};
use crate::backends::wgpu::runtime::abilities::{Abilities, Matrices};
use crate::backends::wgpu::runtime::ports::Access;
use crate::backends::wgpu::runtime::probe;
use crate::backends::wgpu::runtime::shader::Shader;
use crate::backends::wgpu::tasks::shader::shader as task_shader;
use crate::spec::{Signature, Task, task};

/// Any device with neither f16 nor open vectors. A borrowed one gets `dot4` even with FXC.
pub const FXC: Abilities = Abilities { packed_dot: true, workgroup_bytes: 64 << 10, ..Abilities::BASELINE };
pub const DXC: Abilities = Abilities { halves: true, ..FXC };
pub const APPLE: Abilities = Abilities { matrices: Some(Matrices { side: 8, subgroups: [8, 64] }), ..DXC };
pub const AMD: Abilities = Abilities { matrices: Some(Matrices { side: 16, subgroups: [4, 8] }), ..DXC };

#[derive(Clone)]
pub struct Entry {
    /// A kernel that has it, or what else it is for.
    pub name: String,
    pub source: String,
    pub shader: Shader,
}

/// Each distinct shader of a product that a device with any of these abilities may compile, and some of each task.
pub fn shaders(devices: &[Abilities]) -> Vec<Entry> {
    let mut distinct = BTreeMap::new();
    let mut add =
        |name: &str, shader: Shader| _ = distinct.insert(shader.source(), (name.to_owned(), shader));
    add("the table's derivation", derive::shader());
    for &abilities in devices {
        abilities.halves.then(|| add("the probe of f16", probe::halves_shader()));
        abilities.halves.then(|| add("the probe of fusing", probe::fusing_shader()));
        abilities
            .matrices
            .into_iter()
            .for_each(|matrices| add("the probe of matrices", probe::matrices_shader(matrices)));
        for task in task::samples::on_rows() {
            for access in [Access::Aligned, Access::Unaligned] {
                add(&format!("{task:?}, {access:?}"), task_shader(&task, access, abilities));
            }
        }
        for task in task::samples::attention()
            .into_iter()
            .flat_map(|task| [Task::Attend(task), task::samples::append_for(task)])
        {
            for pass in Pass::all_of(&task, abilities).into_iter().flatten() {
                add(&format!("{task:?}, {pass:?}"), pass.shader(&task, abilities));
            }
        }
        let listed = kernels::offered(abilities).into_iter().filter(|kernel| kernel.family != kernels::ROWS);
        let rounding =
            Signature::valid().flat_map(|signature| kernels::rounding_kernels(signature, abilities));
        for kernel in listed.chain(rounding) {
            let (name, specs) = (kernel.to_string(), samples(&kernel));
            for pass in specs.iter().flat_map(|spec| passes(&kernel, spec, false, abilities)) {
                // Those that take K in parts add little to a pass, so one pair of layouts stands for all.
                let in_parts = pass.in_parts.filter(|_| kernel.signature.k_major() == [true, true]);
                in_parts.into_iter().flatten().chain([pass.whole]).for_each(|shader| add(&name, shader));
            }
        }
    }
    distinct.into_iter().map(|(source, (name, shader))| Entry { name, source, shader }).collect()
}

/// A few shaders that between them have every line of all, and so each file and each constant's value.
pub fn sample(shaders: Vec<Entry>) -> Vec<Entry> {
    let mut numbers = HashMap::new();
    let mut number = |line| {
        let next = numbers.len();
        *numbers.entry(line).or_insert(next)
    };
    let lines_of = shaders.iter().map(|shader| Vec::from_iter(shader.source.lines().map(&mut number)));
    let mut unseen: Vec<_> = lines_of.collect();
    let mut is_seen = vec![false; numbers.len()];
    let mut chosen = Vec::new();
    while let Some((richest, lines)) =
        unseen.iter().enumerate().filter(|(_, lines)| !lines.is_empty()).max_by_key(|(_, lines)| lines.len())
    {
        chosen.push(&shaders[richest]);
        lines.iter().for_each(|&line| is_seen[line] = true);
        unseen.iter_mut().for_each(|lines| lines.retain(|&line| !is_seen[line]));
    }
    chosen.into_iter().cloned().collect()
}

pub fn assert_all_pass(shaders: &[Entry], check: impl Fn(&Shader) -> Result<()> + Sync) {
    let fault =
        |Entry { name, shader, .. }: &Entry| check(shader).err().map(|error| format!("{name}: {error:#}"));
    let faults: Vec<_> = shaders.par_iter().filter_map(fault).collect();
    let first = &faults[..faults.len().min(5)];
    assert!(
        faults.is_empty(),
        "{} of {} shaders fail, such as\n{}",
        faults.len(),
        shaders.len(),
        first.join("\n")
    );
    println!("{} shaders pass", shaders.len());
}
