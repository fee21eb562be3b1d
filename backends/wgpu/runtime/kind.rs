//! What is assumed of each kind of adapter, since wgpu reports nothing about speed.

use wgpu::DeviceType;

/// Windows resets a GPU after two seconds. The cost model may flatter a slow one several times over.
const SUBMISSION_NS: f64 = 25e6;

/// The cost model's units that a submission may count on, where the GPU may be an integrated one.
/// That makes 31 GFLOP in register tiles, and the slowest such GPUs do about 50 in a second.
const WEAKEST_UNITS: f64 = 4.0;

/// A tile takes a discrete GPU about a tenth of a second for this much of K.
const DISCRETE_DEPTH: usize = 1 << 20;

/// With this much of K, a tile for each unit is about what [`WEAKEST_UNITS`] do in a submission.
const WEAKEST_DEPTH: usize = 1 << 15;

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub name: &'static str,
    /// How many tiles run side by side. This and the next two are typical, and rank the kernels.
    pub compute_units: u32,
    pub memory_bytes_per_ns: f64,
    pub cache_bytes: usize,
    /// The estimated time of one submission, which keeps the kind's weakest member clear of the watchdog.
    pub submission_ns: f64,
    /// The most of K in a dispatch, which is never shorter than a tile for each unit.
    pub dispatch_depth: usize,
}

impl Kind {
    /// A browser calls every GPU `Other`.
    pub fn of(device_type: DeviceType) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let (name, compute_units, memory_bytes_per_ns, cache_bytes) = match device_type {
            DeviceType::DiscreteGpu => ("discrete GPU", 80, 900.0, 96 << 20),
            DeviceType::IntegratedGpu => ("integrated GPU", 12, 100.0, 32 << 20),
            DeviceType::VirtualGpu | DeviceType::Other => ("GPU", 32, 300.0, 64 << 20),
            DeviceType::Cpu => ("software", cores, 50.0, 32 << 20),
        };
        let (submission_ns, dispatch_depth) = match device_type {
            DeviceType::DiscreteGpu | DeviceType::Cpu => (SUBMISSION_NS, DISCRETE_DEPTH),
            _ => (SUBMISSION_NS * WEAKEST_UNITS / f64::from(compute_units), WEAKEST_DEPTH),
        };
        Self { name, compute_units, memory_bytes_per_ns, cache_bytes, submission_ns, dispatch_depth }
    }
}

/// The multiprocessors of an NVIDIA GPU under Vulkan. They decide into how many parts K is best split.
#[cfg(any(windows, target_os = "linux"))]
pub fn counted_units(device: &wgpu::Device) -> Option<u32> {
    use ash::vk;
    let mut counts = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    // SAFETY: this only reads properties, and asks for the extension's only where the device and the instance have them.
    unsafe {
        let device = device.as_hal::<wgpu::hal::api::Vulkan>()?;
        let (shared, physical) = (device.shared_instance(), device.raw_physical_device());
        let extensions = shared.raw_instance().enumerate_device_extension_properties(physical).ok()?;
        let is_offered =
            extensions.iter().any(|it| it.extension_name_as_c_str() == Ok(vk::NV_SHADER_SM_BUILTINS_NAME));
        if is_offered && shared.instance_api_version() >= vk::API_VERSION_1_1 {
            let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut counts);
            shared.raw_instance().get_physical_device_properties2(physical, &mut properties);
        }
    }
    Some(counts.shader_sm_count).filter(|&count| count > 0)
}

#[cfg(not(any(windows, target_os = "linux")))]
pub fn counted_units(_: &wgpu::Device) -> Option<u32> {
    None
}
