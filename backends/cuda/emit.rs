//! The CUDA files of a bundle.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::gemm::source;
use super::runtime::compiler::{Compiler, source_hash};
use super::runtime::sources::{helpers, included_by};
use super::runtime::version::Target;
use crate::backend::Kernel;
use crate::backends::Architecture;
use crate::backends::bundle::{Artifact, Build};
use crate::base::Result;

/// The sources of the CUDA kernels among `jobs`, with their headers and helpers, and a cubin for each
/// architecture listed beside them. `compiled` is told how many cubins there are as each is done.
pub(crate) fn artifacts(
    jobs: &[(Kernel, Vec<Architecture>)],
    compiled: &(dyn Fn(usize) + Sync),
) -> Result<Vec<Artifact>> {
    let mut modules = Vec::new();
    for (kernel, targets) in jobs.iter().filter(|(kernel, _)| kernel.architectures.is_some()) {
        modules.push((kernel.to_string(), source::stub(kernel)?, targets.clone()));
    }
    if modules.is_empty() {
        return Ok(Vec::new());
    }
    let mut targets: Vec<_> = modules.iter().flat_map(|(.., targets)| targets.clone()).collect();
    targets.sort();
    targets.dedup();
    modules.extend(helpers().map(|(name, text)| (name.into(), text.into(), targets.clone())));

    let headers = BTreeMap::from_iter(modules.iter().flat_map(|(_, text, _)| included_by(text)));
    let headers =
        headers.into_iter().map(|(name, text)| Artifact::new(format!("cuda/include/{name}"), None, text));
    let stubs =
        modules.iter().map(|(name, text, _)| Artifact::new(format!("cuda/{name}.cu"), Some(name), &**text));
    let sources = headers.chain(stubs);
    if targets.is_empty() {
        return Ok(sources.collect());
    }

    let compiler = Compiler::open(&Vec::from_iter(targets.iter().map(|target| target.number)), None)
        .map_err(|error| error.within("only --sources-only works without NVRTC"))?;
    let builds: Vec<_> = modules
        .iter()
        .flat_map(|(name, text, targets)| targets.iter().map(move |target| (name, text, target.number)))
        .collect();
    let cubins = builds.par_iter().with_max_len(1).map(|&(name, text, architecture)| {
        let target = Target::Cubin(architecture);
        let cubin = compiler.image(text, target).map_err(|error| error.within(name))?;
        let mut artifact = Artifact::new(format!("cuda/{target}/{name}.cubin"), Some(name), cubin);
        let compiler = format!("NVRTC {}", compiler.version());
        artifact.entry.cubin = Some(Build { architecture, source_hash: source_hash(text), compiler });
        compiled(builds.len());
        Ok(artifact)
    });
    Ok(sources.chain(cubins.collect::<Result<Vec<_>>>()?).collect())
}
