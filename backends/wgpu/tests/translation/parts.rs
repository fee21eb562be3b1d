//! What the parts of a shader say that they bind, and what `shaders/README.md` says that they call.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use naga::{AddressSpace, Block, Function, Handle, Statement, StorageAccess};

use super::catalogue::{self, APPLE, DXC, FXC};
use super::languages::Parsed;
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::backends::wgpu::runtime::shader::{Binding, Shader};

const README: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/README.md"));

/// Where the README says that a function comes from if no file has it.
const HOST: &str = "the host";

pub fn check_bindings(shader: &Shader, Parsed { module, info }: &Parsed) -> Result<()> {
    let globals =
        module.global_variables.iter().filter(|(handle, _)| !info.get_entry_point(0)[*handle].is_empty());
    let mut used = Vec::from_iter(globals.filter_map(|(_, global)| {
        let number = global.binding.as_ref()?.binding;
        Some(match global.space {
            AddressSpace::Storage { access } if access.contains(StorageAccess::STORE) => {
                Binding::Written(number)
            }
            AddressSpace::Storage { .. } => Binding::Read(number),
            _ => Binding::Uniform(number),
        })
    }));
    used.sort_by_key(|binding| binding.number());
    let listed = Vec::from_iter(shader.bindings());
    ensure!(used == listed, "it uses {used:?}, but its parts list {listed:?}");
    let count = used.iter().filter(|binding| !matches!(binding, Binding::Uniform(_))).count();
    let most = wgpu::Limits::default().max_storage_buffers_per_shader_stage as usize;
    ensure!(count <= most, "it binds {count} storage buffers, but WebGPU promises {most}");
    Ok(())
}

fn callees(block: &Block) -> Vec<Handle<Function>> {
    let within = |statement: &Statement| match statement {
        Statement::Call { function, .. } => vec![*function],
        Statement::Block(inner) => callees(inner),
        Statement::If { accept, reject, .. } => [accept, reject].map(callees).concat(),
        Statement::Loop { body, continuing, .. } => [body, continuing].map(callees).concat(),
        Statement::Switch { cases, .. } => cases.iter().flat_map(|case| callees(&case.body)).collect(),
        _ => Vec::new(),
    };
    block.iter().flat_map(within).collect()
}

/// The functions that one file of a shader calls in another part, each after the place that defines it.
fn meetings(shader: &Shader) -> BTreeSet<(String, String)> {
    let module = Parsed::new(shader).unwrap().module;
    let (mut files, mut start) = (BTreeMap::new(), 0);
    for (file, text) in shader.complete() {
        files.insert(start, file.map_or(HOST.to_owned(), |file| format!("{file}.wgsl")));
        start += text.len();
    }
    let file_at = |span: naga::Span| files.range(..=span.to_range().unwrap().start).next_back().unwrap().1;
    let functions = module.functions.iter().map(|(_, function)| function);
    let bodies = functions.chain([&module.entry_points[0].function]).map(|function| &function.body);
    let mut meetings = BTreeSet::new();
    for body in bodies {
        let Some((_, &span)) = body.span_iter().find(|(_, span)| span.is_defined()) else { continue };
        for callee in callees(body) {
            let (caller, home) = (file_at(span), file_at(module.functions.get_span(callee)));
            let name = module.functions[callee].name.clone().unwrap();
            if caller != home && caller != HOST && !name.starts_with("each_") {
                meetings.insert((home.clone(), name));
            }
        }
    }
    meetings
}

#[test]
fn the_readme_lists_each_function_that_a_part_calls_and_where_it_is_defined() {
    let vulkan = Abilities { open_vectors: true, ..APPLE };
    let files = |shader: &Shader| Vec::from_iter(shader.complete().filter_map(|(file, _)| file));
    let shaders = catalogue::shaders(&[FXC, DXC, vulkan, APPLE]).into_iter().map(|entry| entry.shader);
    let distinct = BTreeMap::from_iter(shaders.map(|shader| (files(&shader), shader)));
    let found = BTreeSet::from_iter(distinct.values().flat_map(meetings));

    // A row's first cell has functions, and its second the files or folders that define each of them.
    let names = |cell: &'static str| cell.split(',').map(|name| name.trim_matches([' ', '`']));
    let rows =
        README.lines().filter(|line| line.starts_with("| `")).map(|row| Vec::from_iter(row.split('|')));
    let listed = Vec::from_iter(rows.flat_map(|cells| {
        let functions = cells[1];
        names(cells[2]).flat_map(move |place| names(functions).map(move |function| (place, function)))
    }));
    let covers = |(place, listed): &(&str, &str), (file, found): &(String, String)| {
        listed == found && file.starts_with(place)
    };
    let missing =
        Vec::from_iter(found.iter().filter(|found| !listed.iter().any(|listed| covers(listed, found))));
    let stale =
        Vec::from_iter(listed.iter().filter(|listed| !found.iter().any(|found| covers(listed, found))));
    assert!(missing.is_empty() && stale.is_empty(), "it lacks {missing:?}, and nothing calls {stale:?}");
}
