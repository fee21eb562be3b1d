//! Every configuration in a device's manifest, forced by name.

use std::collections::BTreeMap;

use anyhow::Result;
use warpweft::manifest::Kernel;
use warpweft::verify::{Distribution, Setup};
use warpweft::{Device, Layout, Operation};

use crate::properties::problem_of;
use crate::support::*;

/// One test for each operation, family, tile, cluster and alignment, with types and layouts in turn.
pub fn tests(device: &Device) -> Vec<Test> {
    let mut configurations = BTreeMap::<_, Vec<_>>::new();
    for kernel in device.kernels() {
        let key = (kernel.signature.operation, kernel.family, kernel.tile, kernel.cluster, kernel.alignment);
        configurations.entry(key).or_default().push(kernel);
    }
    let test = |(number, kernels): (usize, Vec<&Kernel>)| {
        let kernel = kernels[number * 7 % kernels.len()].clone();
        Test::new(format!("kernels::{kernel}"), move |target| force(target, &kernel))
    };
    configurations.into_values().enumerate().map(test).collect()
}

fn force(target: &Target, kernel: &Kernel) -> Result<()> {
    let (name, signature) = (kernel.to_string(), kernel.signature);
    let [rows, columns] = [0, 1].map(|axis| (kernel.tile[axis] * kernel.cluster[axis]) as usize);
    let depth = (kernel.tile[2] * (kernel.stages + 1)) as usize;
    // Extents are multiples of the kernel's alignment, and the offset leaves the operands no more.
    let unit = kernel.alignment * 8 / signature.a.data_type.bits();
    let groups = [[1, rows + 5, columns + 11, depth + 3], [1, 0, 8, 8], [2, 7, 9, 40], [1, 9, 7, 0]];
    let groups = groups.map(|[batch, m, n, k]: [usize; 4]| {
        let round = |extent: usize, contiguous| extent.next_multiple_of(if contiguous { unit } else { 1 });
        let (a, b) = (signature.a.layout, signature.b.layout);
        [batch, round(m, a == Layout::ColumnMajor), round(n, b == Layout::RowMajor), round(k, true)]
    });
    let plain = Setup::new().offset(unit);
    let elaborate = match signature.operation {
        Operation::Int4 => plain.clone(),
        _ => plain.clone().distribution(Distribution::SmallIntegers).alpha(0.25).beta(2.0),
    };
    let elaborate = elaborate.d_layout(Layout::ColumnMajor).padding(unit);
    for (setup, splits) in [(plain, 1), (elaborate, if kernel.splits_k { 3 } else { 1 })] {
        let device = target.with(|options| options.kernels(&name).splits(splits));
        assert_eq!(verify(&device, &problem_of(signature, groups), &setup)?, name);
    }
    Ok(())
}
