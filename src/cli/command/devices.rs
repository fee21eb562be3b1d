//! `warpweft devices`: what each backend offers here, and which one `auto` takes.

use std::env;

use crate::api::Device;
use crate::cli::{BACKEND_VARIABLE, open_device, print};
use anyhow::Result;
use indicatif::HumanBytes;

pub fn main(backend: Option<&str>) -> Result<()> {
    if let Some(name) = backend {
        return describe(&open_device(name)?);
    }
    for &name in Device::backend_names() {
        match Device::open(name) {
            Ok(device) => describe(&device)?,
            Err(reason) => {
                let facts =
                    [("why", Some(reason.to_string())), ("needs", requirements(name).map(Into::into))];
                section(
                    name,
                    "unavailable",
                    facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))),
                )?;
            }
        }
        print("")?;
    }
    explain_auto(&Device::auto()?)
}

fn describe(device: &Device) -> Result<()> {
    let info = device.info();
    let mut facts =
        vec![("runs on", if info.is_gpu { "a GPU" } else { "the host's processors" }.to_string())];
    facts.extend(info.memory_bytes.map(|bytes| ("memory", HumanBytes(bytes).to_string())));
    facts.extend(info.abilities.iter().cloned());
    facts.push(("kernels", device.kernels().len().to_string()));
    section(info.backend, &info.name, facts)
}

fn explain_auto(device: &Device) -> Result<()> {
    let info = device.info();
    let reason = match env::var(BACKEND_VARIABLE) {
        Ok(name) if crate::backends::parse_name(&name).is_ok() => format!("{BACKEND_VARIABLE} names it"),
        _ if info.is_gpu => "it is the first backend with a GPU".into(),
        _ => "no backend has a GPU".into(),
    };
    let passed_over =
        info.passed_over.iter().map(|(name, reason)| ("passed over", format!("{name}: {reason}")));
    section("auto", &format!("picks {}, because {reason}", info.backend), passed_over)
}

fn requirements(backend: &str) -> Option<&'static str> {
    match backend {
        "cuda" => Some(
            "an NVIDIA GPU of sm_80 or later, its driver, and NVRTC on the library path \
             (from the CUDA toolkit or PyPI) \
             or a bundle from `warpweft emit` in WARPWEFT_BUNDLE",
        ),
        "wgpu" => Some("a Vulkan, Metal or DirectX 12 driver (on Debian, `apt install mesa-vulkan-drivers`)"),
        _ => None,
    }
}

fn section(name: &str, title: &str, facts: impl IntoIterator<Item = (&'static str, String)>) -> Result<()> {
    let facts = Vec::from_iter(facts);
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    print(format_args!("{name}: {title}"))?;
    for (label, fact) in facts {
        print(format_args!("  {label:<width$}  {fact}"))?;
    }
    Ok(())
}
