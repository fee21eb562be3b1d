//! Measured winners, which plans prefer to the cost model. `docs/profiler.md` describes the file.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::{DeviceInfo, Kernel, Raster, RateTable, Rates, Selection};
use crate::base::{Result, ensure, error, text};
use crate::planner::Options;
use crate::spec::{Extents, GemmSpec, Problem, Signature, Sizes};

const FORMAT_VERSION: u64 = 1;
const FILE_VARIABLE: &str = "WARPWEFT_TUNING_FILE";

/// The best kernel and schedule for each device and class of problem, from `warpweft profile`.
///
/// [`Options::tuning`] makes plans use it, as does naming its file in the environment variable
/// `WARPWEFT_TUNING_FILE`. Where it has no entry, or the entry's kernel is gone or cannot serve,
/// the cost model chooses, with any rates that `warpweft calibrate` has put in the file. Clones are cheap.
///
/// ```no_run
/// # use warpweft::{Device, Options, Tuning};
/// let device = Device::auto()?.with_options(Options::new().tuning(Tuning::load("tuning.json")?));
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tuning {
    winners: Arc<BTreeMap<Class, Winner>>,
    /// By the name of the device.
    pub(crate) rates: Arc<BTreeMap<String, RateTable>>,
}

/// Problems that are alike enough to share a winner. Sizes are rounded up to powers of two.
///
/// Names stay text, so that a file with a later release's operations and types still loads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Class {
    backend: String,
    device: String,
    operation: String,
    a: String,
    b: String,
    d: String,
    /// What else sets the problems apart, as words such as `causal`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    traits: Vec<String>,
    alignment: usize,
    groups: u64,
    /// This and the extents are means over the groups, or the capacity for sizes on the device.
    batch: u64,
    m: u64,
    n: u64,
    k: u64,
}

impl Class {
    fn of(device: &DeviceInfo, problem: &Problem, alignment: usize) -> Self {
        let (Signature { operation, a, b, d }, groups) = (problem.signature(), problem.groups());
        let bucket = |extent: fn(&Extents) -> usize| {
            let total: u64 = groups.iter().map(|extents| extent(extents) as u64).sum();
            total.div_ceil(groups.len().max(1) as u64).next_power_of_two()
        };
        Self {
            backend: device.backend.into(),
            device: device.name.clone(),
            operation: operation.to_string(),
            a: a.spelling(),
            b: b.spelling(),
            d: d.to_string(),
            traits: traits(&problem.spec),
            alignment,
            groups: (groups.len() as u64).next_power_of_two(),
            batch: bucket(|extents| extents.batch),
            m: bucket(|extents| extents.m),
            n: bucket(|extents| extents.n),
            k: bucket(|extents| extents.k),
        }
    }
}

/// These words are part of the file's format.
fn traits(spec: &GemmSpec) -> Vec<String> {
    let (sizes, weights, scalings) = (spec.sizes, spec.b.weights, spec.scalings());
    let mut words = Vec::new();
    words.extend((sizes != Sizes::Host).then(|| format!("sizes={sizes:?}")));
    words.extend(spec.epilogue.words());
    if let Some(format) = weights {
        let size = format.group_size().map_or("all".into(), |size| size.to_string());
        words.push(format!("weights={size}:{:?}:{:?}", format.codes, format.zeros));
        words.extend(format.reordered.then(|| "reordered".into()));
    }
    let scaled = ["a", "b", "d"].into_iter().zip(scalings);
    words.extend(scaled.filter_map(|(name, scaling)| Some(format!("{name}_scales={}", scaling?))));
    words
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Winner {
    pub kernel: String,
    #[serde(with = "RasterName")]
    pub raster: Raster,
    pub swizzle: u32,
    pub splits: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stream_k: bool,
}

/// Keeps serde out of [`Raster`]'s public traits.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Raster", rename_all = "snake_case")]
enum RasterName {
    Heuristic,
    AlongM,
    AlongN,
}

#[derive(Deserialize)]
struct Header {
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Content {
    version: u64,
    entries: Vec<Entry>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    rates: BTreeMap<String, RateTable>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    class: Class,
    winner: Winner,
}

impl Tuning {
    /// A tuning with no entries, which leaves every choice to the cost model.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a tuning file. One that is missing, damaged or of a newer format is an error.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = text::read(path).map_err(|cause| error!(Io, "cannot read it: {cause}"));
        let tuning = text.and_then(|text| Self::from_json(&text));
        tuning.map_err(|error| error.within(format_args!("tuning file {}", path.display())))
    }

    /// Reads the text of a tuning file, such as one that a program embeds.
    pub fn from_json(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        ensure!(!text.trim().is_empty(), InvalidArgument, "it is empty");
        let damaged = |cause| error!(InvalidArgument, "it is damaged: {cause}");
        let Header { version } = serde_json::from_str(text).map_err(damaged)?;
        ensure!(
            version == FORMAT_VERSION,
            InvalidArgument,
            "it has format version {version}, but this warpweft reads version {FORMAT_VERSION}; upgrade, or tune again"
        );
        let Content { entries, rates, .. } = serde_json::from_str(text).map_err(damaged)?;
        for Entry { winner, .. } in &entries {
            let checked = Options::new()
                .swizzle(winner.swizzle)
                .splits(winner.splits)
                .stream_k(winner.stream_k)
                .validate();
            checked.map_err(|error| error.within(format_args!("it is damaged at {}", winner.kernel)))?;
        }
        let winners = entries.into_iter().map(|Entry { class, winner }| (class, winner));
        Ok(Self { winners: Arc::new(winners.collect()), rates: Arc::new(rates) })
    }

    /// The text of a tuning file.
    pub fn to_json(&self) -> Result<String> {
        let entries = (*self.winners).clone().into_iter().map(|(class, winner)| Entry { class, winner });
        let content =
            Content { version: FORMAT_VERSION, entries: entries.collect(), rates: (*self.rates).clone() };
        let text = serde_json::to_string_pretty(&content);
        Ok(text.map_err(|cause| error!(Io, "cannot encode the tuning: {cause}"))? + "\n")
    }

    /// Makes `selection` the winner for the problem's class on a device, in place of any other.
    pub fn insert(&mut self, device: &DeviceInfo, problem: &Problem, selection: &Selection) -> Result<()> {
        let order = selection.schedule.order;
        let winner = Winner {
            kernel: selection.kernel.to_string(),
            raster: order.raster(),
            swizzle: order.swizzle,
            splits: order.splits,
            stream_k: selection.schedule.cut.streams > 0,
        };
        Arc::make_mut(&mut self.winners).insert(Class::of(device, problem, problem.validate()?), winner);
        Ok(())
    }

    /// [`Self::load`] for a flag or a variable, where an unreadable file is bad input too.
    pub(crate) fn load_argument(path: impl AsRef<Path>) -> Result<Self> {
        Self::load(path).map_err(|error| error!(InvalidArgument, "{error}"))
    }

    pub(crate) fn from_environment() -> Result<Option<Self>> {
        let path = env::var_os(FILE_VARIABLE).filter(|path| !path.is_empty());
        path.map(Self::load_argument).transpose().map_err(|error| error.within(FILE_VARIABLE))
    }

    /// Those that were calibrated on a device of this name, or else the kernel's own.
    pub(crate) fn rates_of<'a>(
        tuning: Option<&'a Self>,
        device: &DeviceInfo,
        kernel: &'a Kernel,
    ) -> &'a Rates {
        tuning.and_then(|tuning| tuning.rates.get(&device.name)?.of(kernel)).unwrap_or(&kernel.cost.rates)
    }

    pub(crate) fn winner(&self, device: &DeviceInfo, problem: &Problem, alignment: usize) -> Option<&Winner> {
        self.winners.get(&Class::of(device, problem, alignment))
    }
}
