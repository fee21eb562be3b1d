//! Merging a search's winners into a tuning file.

use std::path::Path;

use super::record::{Record, fastest_first};
use crate::api::Device;
use crate::base::Result;
use crate::cli::tuning_file;

/// Of several winners in one class, the one with the highest rate stays.
pub(super) fn save(path: &Path, device: &Device, winners: &[&Record]) -> Result<()> {
    let mut winners = winners.to_vec();
    fastest_first(&mut winners);
    tuning_file::update(path, |tuning| {
        winners.iter().rev().try_for_each(|winner| {
            let problem = winner.point.problem();
            tuning.insert(device.info(), &problem, &device.with_options(winner.options()).select(&problem)?)
        })
    })
}
