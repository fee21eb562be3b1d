//! What attention's kernels promise without a GPU.

use rayon::prelude::*;

use super::{ARCHITECTURES, compiler};
use crate::backends::cuda::attention::Params;
use crate::backends::cuda::attention::recipe::Recipe;
use crate::backends::cuda::runtime::sources::helper;
use crate::backends::cuda::runtime::version::Target;
use crate::base::DataType;
use crate::spec::task::{Attend, samples};

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn attention_compiles_with_the_parameters_of_rust() {
    let checked = |recipe: Recipe| {
        let (stub, rows, bytes) = (recipe.stub(), recipe.tile_rows(), recipe.part_bytes());
        format!("{stub}static_assert(TILE_ROWS == {rows} && TILE_ROWS * sizeof(PartRow) == {bytes});\n")
    };
    let mut sources = Vec::from_iter(samples::attention().into_iter().flat_map(Recipe::both).map(checked));
    sources.push(format!("{}static_assert(sizeof(Params) == {});\n", helper("append"), size_of::<Params>()));
    // They take the chips in turn.
    sources.par_iter().enumerate().for_each(|(index, source)| {
        let (architecture, _) = ARCHITECTURES[index % ARCHITECTURES.len()];
        let compiled = compiler().compile(source, Target::Cubin(architecture), &[]);
        assert_eq!(
            compiled.map(|compiled| compiled.log),
            Ok(String::new()),
            "for sm_{architecture}:\n{source}"
        );
    });
}

#[test]
fn each_size_fits_the_shared_memory_of_every_chip() {
    let least = ARCHITECTURES.iter().map(|&(_, bytes)| bytes).min().unwrap();
    for (data_type, size) in
        [DataType::F16, DataType::F32].into_iter().flat_map(|it| (8..=256).map(move |size| (it, size)))
    {
        for recipe in Recipe::both(Attend { data_type, size, ..samples::attention()[0] }) {
            assert!(recipe.shared_bytes() <= least, "{}", recipe.stub());
        }
    }
}
