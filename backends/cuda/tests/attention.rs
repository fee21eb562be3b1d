//! What attention's kernels promise without a GPU.

use rayon::prelude::*;

use super::{ARCHITECTURES, compiler};
use crate::backends::cuda::attention::params::{MappedParams, Params};
use crate::backends::cuda::attention::recipe::{Kind, Recipe};
use crate::backends::cuda::runtime::sources::helper;
use crate::backends::cuda::runtime::version::Target;
use crate::base::DataType;
use crate::spec::task::{Attend, samples};

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn attention_compiles_with_the_parameters_of_rust() {
    let checked = |(turn, recipe): (usize, Recipe)| {
        let (rows, bytes) = (recipe.tile_rows(), recipe.part_bytes());
        let claims = format!("TILE_ROWS == {rows} && TILE_ROWS * sizeof(PartRow) == {bytes}");
        match recipe.kind {
            Kind::Hopper => (
                90,
                recipe.stub(),
                format!("{claims} && sizeof(MappedParams) == {}", size_of::<MappedParams>()),
            ),
            _ => (ARCHITECTURES[turn % ARCHITECTURES.len()].0, recipe.stub(), claims),
        }
    };
    let recipes = samples::attention().into_iter().flat_map(|task| Recipe::all(task, 90));
    let append = (80, helper("append").into(), format!("sizeof(Params) == {}", size_of::<Params>()));
    Vec::from_iter(recipes.enumerate().map(checked).chain([append])).into_par_iter().for_each(
        |(architecture, source, claims)| {
            let (source, target) =
                (format!("{source}static_assert({claims});\n"), Target::Cubin(architecture));
            let log = compiler().compile(&source, target, &[]).map(|compiled| compiled.log);
            assert_eq!(log, Ok(String::new()), "for {target}:\n{source}");
        },
    );
}

#[test]
fn each_size_fits_the_shared_memory_of_every_chip() {
    for (data_type, size) in
        [DataType::F16, DataType::F32].into_iter().flat_map(|it| (8..=256).map(move |size| (it, size)))
    {
        for (architecture, bytes) in ARCHITECTURES {
            let mut recipes = Recipe::all(Attend::new(data_type, [1, 1], size), architecture);
            assert!(
                recipes.all(|recipe| recipe.shared_bytes() <= bytes),
                "{size} of {data_type} on sm_{architecture}"
            );
        }
    }
}
