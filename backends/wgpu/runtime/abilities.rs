//! What decides which kernels a device runs, and how their shaders are written.

use wgpu::{Adapter, AdapterInfo, Backend, CooperativeScalarType, DeviceType};

use super::THREADS;
use super::tier::Tier;
use crate::base::{Result, ensure, error};

#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub tier: Tier,
    /// Whether shaders may call `dot4I8Packed`.
    pub packed_dot: bool,
    /// Whether shaders may store f16, and leave its rounding to the device.
    pub halves: bool,
    /// Whether `fma` of f16 rounds only once.
    pub fuses_halves: bool,
    /// Whether writing one lane of a vector in memory leaves the others alone, and a matrix may be loaded
    /// from vectors. SPIR-V allows both, and Metal neither.
    pub open_vectors: bool,
    pub matrices: Option<Matrices>,
    /// Whether longer code pays. A software driver would only take longer to compile it.
    pub unrolls: bool,
    pub workgroup_bytes: usize,
    /// The number of loop turns after which the driver silently ends a thread's loops.
    pub loop_limit: Option<u32>,
}

impl Abilities {
    /// What WebGPU promises of a GPU.
    pub const BASELINE: Self = Self {
        tier: Tier::Baseline,
        packed_dot: false,
        halves: false,
        fuses_halves: false,
        open_vectors: false,
        matrices: None,
        unrolls: true,
        workgroup_bytes: 16 << 10,
        loop_limit: None,
    };

    /// All that needs no trial on the device.
    pub fn untried(device: &wgpu::Device, is_extended: bool, packed_dot: bool) -> Self {
        let info = device.adapter_info();
        Self {
            tier: if is_extended { Tier::Extended } else { Tier::Baseline },
            packed_dot: is_extended && packed_dot,
            open_vectors: is_extended && info.backend == Backend::Vulkan,
            unrolls: info.device_type != DeviceType::Cpu,
            workgroup_bytes: device.limits().max_compute_workgroup_storage_size as usize,
            loop_limit: loop_limit(&info),
            ..Self::BASELINE
        }
    }
}

/// Mesa 22's lavapipe has the limit and Mesa 26's has not. Those between are assumed to have it.
fn loop_limit(info: &AdapterInfo) -> Option<u32> {
    let version = info.driver_info.strip_prefix("Mesa ");
    let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    (info.name.contains("llvmpipe") && major.is_none_or(|major| major < 26)).then_some(u16::MAX.into())
}

/// Square cooperative matrices that multiply f16 and add in f32.
#[derive(Clone, Copy, Debug)]
pub struct Matrices {
    pub side: u32,
    /// The fewest subgroups that the driver may cut a workgroup into, and the most.
    pub subgroups: [u32; 2],
}

impl Matrices {
    /// The widest subgroup for which a tile has enough matrices to go round, and few enough for each.
    const WIDEST_SUBGROUP: u32 = 64;

    /// The subgroups down and across a sheet of these rows and columns, in a grid of at `most` so many that is near a square.
    pub fn crew(self, sheet: [u32; 2], most: u32) -> [u32; 2] {
        let subgroups = self.subgroups[0].min(most);
        let [rows, columns] = sheet.map(|extent| extent / self.side);
        let down = rows.min(1 << (subgroups.ilog2() / 2));
        [down, columns.min(subgroups / down)]
    }

    /// The largest that an adapter offers and WGSL can name.
    pub fn offered(adapter: &Adapter) -> Result<Self> {
        let (info, missing) = (adapter.get_info(), Tier::MATRIX_FEATURES - adapter.features());
        let names = Vec::from_iter(missing.iter_names().map(|(name, _)| name)).join(" and ");
        ensure!(missing.is_empty(), Unavailable, "the adapter lacks {names}");

        let offers = adapter.cooperative_matrix_properties();
        let is_offered = |&side: &u32| {
            offers.iter().any(|offer| {
                [offer.m_size, offer.n_size, offer.k_size] == [side; 3]
                    && (offer.ab_type, offer.cr_type)
                        == (CooperativeScalarType::F16, CooperativeScalarType::F32)
            })
        };
        let side = [16, 8].into_iter().find(is_offered).ok_or_else(|| {
            error!(
                Unavailable,
                "the adapter has no matrices of 16x16x16 or 8x8x8 that add f16 products in f32"
            )
        })?;

        // wgpu gives one range for all of Metal, but only Apple's GPUs have matrices there.
        let widest = if info.backend == Backend::Metal { 32 } else { info.subgroup_max_size };
        ensure!(widest <= Self::WIDEST_SUBGROUP, Unavailable, "the adapter's subgroups may be {widest} wide");
        Ok(Self { side, subgroups: [widest, info.subgroup_min_size].map(|width| THREADS / width.max(1)) })
    }
}
