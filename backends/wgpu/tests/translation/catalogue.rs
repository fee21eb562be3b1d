//! The shaders that devices of each platform are given.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use rayon::prelude::*;

use crate::backends::wgpu::abilities::{Abilities, Matrices};
use crate::backends::wgpu::{carry, kernels, manifest, shader};

/// Any device with neither f16 nor open vectors. A borrowed one gets `dot4` even with FXC.
pub const FXC: Abilities = Abilities { packed_dot: true, workgroup_bytes: 64 << 10, ..Abilities::BASELINE };
pub const DXC: Abilities = Abilities { halves: true, ..FXC };
pub const APPLE: Abilities = Abilities { matrices: Some(Matrices { side: 8, subgroups: [8, 64] }), ..DXC };
pub const AMD: Abilities = Abilities { matrices: Some(Matrices { side: 16, subgroups: [4, 8] }), ..DXC };

#[derive(Clone)]
pub struct Shader {
    /// A kernel that has it, or what else it is for.
    pub name: String,
    pub source: String,
}

/// Each distinct shader that a device with any of these abilities may compile.
pub fn shaders(devices: &[Abilities]) -> Vec<Shader> {
    let mut names = BTreeMap::from([(shader::derive_source(), "the table's derivation".to_owned())]);
    for &abilities in devices {
        names.extend(abilities.halves.then(|| (shader::halves_probe(), "the probe of f16".into())));
        let probe = abilities.matrices.map(shader::matrices_probe);
        names.extend(probe.map(|source| (source, "the probe of matrices".into())));
        for kernel in manifest().into_iter().filter_map(|kernel| kernels::fit(kernel, abilities)) {
            let passes = shader::passes(&kernel, abilities);
            let mut sources = Vec::from_iter(passes.into_iter().map(|pass| pass.source));
            // Those that take K in parts add little to a pass, so one pair of layouts stands for all.
            if kernel.signature.k_major() == [true, true] {
                sources.extend(carry::sources(&sources[0]).into_iter().flatten());
            }
            names.extend(sources.into_iter().map(|source| (source, kernel.to_string())));
        }
    }
    names.into_iter().map(|(source, name)| Shader { name, source }).collect()
}

/// A few shaders that between them have every line of all, and so each file and each constant's value.
pub fn sample(shaders: Vec<Shader>) -> Vec<Shader> {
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

pub fn assert_all_pass(shaders: &[Shader], check: impl Fn(&str) -> Result<()> + Sync) {
    let fault =
        |Shader { name, source }: &Shader| check(source).err().map(|error| format!("{name}: {error:#}"));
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
