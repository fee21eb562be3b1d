//! The layout of `kernels/`, and the truth of its README.

use std::collections::BTreeSet;

use crate::backend::Level;
use crate::backends::cuda::gemm::{manifest, source};
use crate::backends::cuda::runtime::sources::{FILES, helper, helpers, included_by};

/// The stubs of the kernels that the planner picks from, and of their variants.
fn stubs() -> Vec<String> {
    let mut kernels = manifest::manifest();
    kernels.retain(|kernel| kernel.level <= Level::Planned || kernel.variant.is_some());
    kernels.iter().map(|kernel| source::stub(kernel).unwrap()).collect()
}

/// For each row of the README's table under a heading, the quoted words of its first two cells.
fn table(heading: &str) -> Vec<[Vec<&'static str>; 2]> {
    let section =
        include_str!("../../../kernels/README.md").split("## ").find(|text| text.starts_with(heading));
    let rows = section.unwrap().lines().filter(|line| line.starts_with('|')).skip(2);
    rows.map(|row| {
        [1, 2].map(|cell| row.split('|').nth(cell).unwrap().split('`').skip(1).step_by(2).collect())
    })
    .collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().filter_map(|line| line.split("//").next());
    code.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && letter != '_'))
}

fn folder(path: &str) -> &str {
    path.split('/').next().unwrap()
}

#[test]
fn a_folder_includes_only_itself_and_the_common_parts() {
    for (path, text) in FILES {
        for (header, _) in included_by(text) {
            assert!(["common", folder(path)].contains(&folder(header)), "{path} includes {header}");
        }
    }
}

#[test]
fn the_common_parts_use_no_constant_of_the_stub() {
    let constants = BTreeSet::from_iter(table("The stub").into_iter().flat_map(|[names, _]| names));
    for (path, text) in FILES.iter().filter(|(path, _)| folder(path) == "common") {
        assert_eq!(words(text).find(|word| constants.contains(word)), None, "{path}");
    }
}

#[test]
fn a_source_depends_on_just_the_headers_that_it_reaches() {
    let names = Vec::from_iter(included_by(helper("write_table")).into_iter().map(|(name, _)| name));
    assert_eq!(names, ["common/element.cuh", "common/ptx/launch.cuh", "gemm/schedule.cuh"]);
    assert_eq!(BTreeSet::from_iter(helpers().map(|(name, _)| name)).len(), helpers().count());
}

#[test]
fn the_readme_lists_the_constants_of_the_stub() {
    let stub = source::stub(&manifest::manifest()[0]).unwrap();
    let constants = stub.lines().take_while(|line| !line.starts_with("namespace"));
    let defined = constants.filter_map(|line| line.strip_prefix("constexpr ")?.split(' ').nth(1));
    let listed = table("The stub").into_iter().flat_map(|[names, _]| names);
    assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(defined));
}

#[test]
fn the_readme_says_what_each_part_defines() {
    let (parts, stubs) = (table("The parts"), stubs());
    let includes =
        stubs.iter().flat_map(|stub| stub.lines()).filter(|line| line.starts_with("#include \"gemm/"));
    for include in BTreeSet::from_iter(includes) {
        let path = include.trim_start_matches("#include \"gemm/");
        let kind = parts.iter().find(|[places, _]| places.iter().any(|place| path.starts_with(place)));
        let [_, names] = kind.unwrap_or_else(|| panic!("{include} is of no kind"));
        let headers = included_by(include);
        for name in names {
            assert!(
                headers.iter().any(|(_, text)| words(text).any(|word| word == *name)),
                "{include} lacks {name}"
            );
        }
    }
}
