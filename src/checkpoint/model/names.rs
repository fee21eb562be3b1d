//! Which tensors make a layer, and which layers make a stack of experts.

use std::collections::BTreeSet;

use crate::base::{Result, ensure};
use crate::checkpoint::StoredTensor;
use crate::checkpoint::files::Files;

/// The parts that hold a layer's codes. The last three are of formats that are only listed, to be refused.
const CODES: [&str; 8] = ["qweight", "weight_packed", "blocks", "B", "weight", "q_weight", "W_q", "trellis"];

/// One layer's tensors, under their names without its prefix.
pub(super) struct Gathered<'m> {
    pub prefix: String,
    pub parts: Vec<(&'m str, StoredTensor<'m>)>,
    /// Whether the codes are a tensor with the layer's own name, as a module of fused experts has.
    pub is_bare: bool,
}

impl<'m> Gathered<'m> {
    pub fn part(&self, name: &str) -> Option<&StoredTensor<'m>> {
        self.parts.iter().find(|(part, _)| *part == name).map(|(_, tensor)| tensor)
    }

    /// The part that holds the codes, which every layer has.
    pub fn codes(&self) -> &(&'m str, StoredTensor<'m>) {
        let found = CODES.iter().find_map(|codes| self.parts.iter().find(|(part, _)| part == codes));
        found.unwrap_or(&self.parts[0])
    }
}

pub(super) fn dotted(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!("{name}.") }
}

/// A layer's name, from its prefix or from the name of its weight.
pub(super) fn plain(name: &str) -> &str {
    name.strip_suffix('.').or(name.strip_suffix(".weight")).unwrap_or(name)
}

/// Everything stored under a layer's name, if it has codes there.
pub(super) fn gather<'m>(files: &'m Files, name: &str) -> Result<Option<Gathered<'m>>> {
    let has_codes = |prefix: &String| CODES.iter().any(|codes| files.contains(&format!("{prefix}{codes}")));
    let is_bare = files.contains(name);
    let found = [dotted(name), format!("{name}_"), name.into()].into_iter().find(has_codes);
    let Some(prefix) = found.filter(|_| !is_bare).or(is_bare.then(|| format!("{name}_"))) else {
        return Ok(None);
    };

    let mut parts = Vec::from_iter(is_bare.then(|| files.tensor(name).map(|tensor| ("weight", tensor))));
    let children = files.names_under(&dotted(name)).filter(|_| is_bare);
    for full in files.names_under(&prefix).chain(children) {
        let part = match &full[prefix.len()..] {
            "scale" if is_bare => "weight_scale",
            "scale_inv" if is_bare => "weight_scale_inv",
            part => part,
        };
        parts.push(files.tensor(full).map(|tensor| (part, tensor)));
    }
    // gpt-oss's first release has `mlp1_bias` beside `mlp1_weight.blocks`.
    let bias =
        name.strip_suffix("_weight").map(|stem| format!("{stem}_bias")).filter(|bias| files.contains(bias));
    parts.extend(bias.map(|bias| files.tensor(&bias).map(|tensor| ("bias", tensor))));
    Ok(Some(Gathered { prefix, parts: parts.into_iter().collect::<Result<_>>()?, is_bare }))
}

/// The places just after each `experts.` in a name.
fn after_experts(name: &str) -> impl Iterator<Item = usize> {
    name.match_indices("experts.").map(|(at, word)| at + word.len())
}

/// The number that a name starts with, and what follows its dot.
fn numbered(name: &str) -> Option<(usize, &str)> {
    let (number, rest) = name.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

/// `experts.up_proj` for `experts.3.up_proj`.
fn stack_of(name: &str) -> Option<String> {
    after_experts(name).find_map(|at| Some(format!("{}{}", &name[..at], numbered(&name[at..])?.1)))
}

/// The layer of this name, or else each of the experts that are stored one by one and make up the stack of this name.
pub(super) fn gather_all<'m>(files: &'m Files, name: &str) -> Result<Vec<Gathered<'m>>> {
    if let Some(layer) = gather(files, name)? {
        return Ok(vec![layer]);
    }
    for (module, projection) in after_experts(name).map(|at| name.split_at(at)) {
        // The other projections count too, so that a last expert cannot go missing unseen.
        let numbers = files.names_under(module).filter_map(|full| Some(numbered(&full[module.len()..])?.0));
        let numbers = BTreeSet::from_iter(numbers);
        let mut experts = Vec::new();
        for &number in &numbers {
            experts.extend(
                gather(files, &format!("{module}{number}.{projection}"))?.map(|layer| (number, layer)),
            );
        }
        let Some(&last) = numbers.last().filter(|_| !experts.is_empty()) else { continue };
        let present = experts.iter().zip(0..).take_while(|((number, _), place)| number == place).count();
        ensure!(present > last, InvalidArgument, "expert {present} of '{name}' is missing");
        return Ok(experts.into_iter().map(|(_, layer)| layer).collect());
    }
    Ok(Vec::new())
}

/// The layer whose codes a tensor holds, if it looks like a linear layer's.
fn layer_of<'n>(files: &Files, tensor: &'n str) -> Option<&'n str> {
    let (stem, part) = tensor.rsplit_once('.').unwrap_or(("", tensor));
    let has = |words: &[&str], name: &str| words.iter().any(|word| name.contains(word));
    // A convolution's weights have three axes too.
    let is_stack = || has(&["expert", "moe"], tensor) || files.is_gguf() && !has(&["conv"], tensor);
    match (part, files.shape(tensor).map(<[usize]>::len)) {
        // The shape is unknown if a shard is missing, which reading the layer will say.
        ("weight", Some(2) | None) => Some(stem),
        ("weight", Some(3)) => is_stack().then_some(stem),
        ("weight", _) => None,
        _ if CODES.contains(&part) => Some(stem),
        (_, Some(4)) => tensor.strip_suffix("_blocks"),
        (_, Some(3)) if stem.ends_with("experts") && !has(&["scale", "zero", "bias"], part) => Some(tensor),
        _ => None,
    }
}

/// The linear layers, with their numbers in order, and with experts as stacks.
pub(super) fn list<'n>(files: &'n Files, saved: impl Iterator<Item = &'n String>) -> Vec<String> {
    let found = files.names_under("").filter_map(|tensor| layer_of(files, tensor));
    let stacked = found.map(|name| stack_of(name).unwrap_or_else(|| name.into()));
    let mut names = Vec::from_iter(BTreeSet::from_iter(stacked.chain(saved.cloned())));
    names.sort_by_cached_key(|name| {
        Vec::from_iter(name.split('.').map(|word| word.parse::<u64>().map_err(|_| word.to_owned())))
    });
    names
}
