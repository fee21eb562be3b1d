//! `warpweft calibrate`: fitting the cost model's rates to a device.
//!
//! It times many ways to run seeded random shapes, fits each kernel's rates to most of them, and reports how well the
//! planner then picks on the rest.

mod fit;
mod shapes;
mod sweep;
#[cfg(test)]
mod tests;
mod times;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;

use self::shapes::Kind;
use self::times::Timed;
use super::interrupts::Hold;
use super::{AtomicFile, note, open_device, print, tuning_file};
use crate::api::Device;
use crate::backend::RateTable;
use crate::base::{Result, ensure, error};
use crate::planner::Tuning;

/// One shape in so many is left out of the fit.
const HELD_OUT: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The tuning file that gets the rates. Its other content stays
    #[arg(long, value_name = "TUNING.json")]
    output: PathBuf,

    /// Calibrate only these kinds of product
    #[arg(long = "kind", value_name = "NAMES", value_delimiter = ',', ignore_case = true)]
    kinds: Vec<Kind>,

    /// How many shapes to time, over all kinds
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    shapes: u16,

    /// What the shapes are drawn from
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// Also write every time to this table
    #[arg(long, value_name = "OUT.csv")]
    times: Option<PathBuf>,

    /// Time nothing, and fit to these earlier tables of this device
    #[arg(long, value_name = "TIMES.csv", value_delimiter = ',', conflicts_with_all = ["shapes", "seed", "times"])]
    refit: Vec<PathBuf>,
}

pub fn main(backend: Option<&str>, arguments: &Arguments) -> Result<()> {
    let Arguments { output, kinds, shapes, seed, times, refit } = arguments;
    tuning_file::check(output)?;
    let table = times.as_deref().map(AtomicFile::create).transpose()?;
    let device = open_device(backend.unwrap_or("auto"))?;
    let usual = Kind::value_variants().iter().filter(|kind| kind.is_usual_on(device.info().backend));
    let kinds = &if kinds.is_empty() { usual.copied().collect() } else { kinds.clone() };
    let (mut timed, hold) = (Vec::new(), Hold::new());
    let swept = if refit.is_empty() {
        note(format_args!("running on {}", device.info()));
        sweep::run(&device, kinds, usize::from(*shapes), *seed, &hold, &mut timed)
    } else {
        refit.iter().try_for_each(|path| times::read(&device, path).map(|shapes| timed.extend(shapes)))
    };
    // A sweep that fails or is interrupted keeps what it has timed.
    table.map(|table| table.write(&*times::encode(&timed)?)).transpose()?;
    drop(hold);
    swept?;
    timed.retain(|shape| kinds.contains(&shape.shape.kind));
    ensure!(
        !timed.is_empty(),
        InvalidArgument,
        "there are no times of these kinds for {}'s kernels",
        device.info()
    );

    let (fitted, held_out) = hold_out(&timed);
    let rates = fit::rates(&device, &fitted);
    let mut calibrated = None;
    tuning_file::update(output, |tuning| {
        let table = Arc::make_mut(&mut tuning.rates).entry(device.info().name.clone()).or_default();
        let merged = BTreeMap::from_iter(BTreeMap::from(table.clone()).into_iter().chain(rates));
        *table = RateTable::try_from(merged).map_err(|cause| error!(Unsupported, "{cause}"))?;
        calibrated = Some(tuning.clone());
        Ok(())
    })?;
    report(&device, calibrated.as_ref(), &held_out)
}

/// Those to fit to, and some of each kind to check on.
fn hold_out(timed: &[Timed]) -> (Vec<&Timed>, Vec<&Timed>) {
    let mut counts = BTreeMap::<Kind, usize>::new();
    timed.iter().partition(|timed| {
        let count = counts.entry(timed.shape.kind).or_default();
        *count += 1;
        !count.is_multiple_of(HELD_OUT)
    })
}

/// The geometric mean and the least of the speeds of the planner's picks, each over the best of its shape.
fn standing(device: &Device, tuning: Option<&Tuning>, shapes: &[&Timed]) -> [f64; 2] {
    let ratios = Vec::from_iter(shapes.iter().map(|timed| timed.speed_of_pick(device.info(), tuning)));
    let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64;
    [mean.exp(), ratios.into_iter().fold(1.0, f64::min)]
}

fn report(device: &Device, calibrated: Option<&Tuning>, held_out: &[&Timed]) -> Result<()> {
    print(
        "The speed of the planner's pick over the best that was timed, on shapes that were left out of the fit:\n",
    )?;
    print(format_args!(
        "{:<18}{:>7}{:>14}{:>7}{:>13}{:>7}",
        "kind", "shapes", "before: mean", "worst", "after: mean", "worst"
    ))?;
    for kind in Kind::value_variants() {
        let own = Vec::from_iter(held_out.iter().copied().filter(|timed| timed.shape.kind == *kind));
        if !own.is_empty() {
            let [[old_mean, old_worst], [mean, worst]] =
                [device.options().tuning.as_ref(), calibrated].map(|tuning| standing(device, tuning, &own));
            print(format_args!(
                "{kind:<18}{:>7}{old_mean:>14.3}{old_worst:>7.2}{mean:>13.3}{worst:>7.2}",
                own.len()
            ))?;
        }
    }
    Ok(())
}
