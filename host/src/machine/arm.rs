//! What Arm's main ID register says about a core.

use super::cpuinfo::CpuInfo;

const ARM: u8 = 0x41;
const CORTEX_A53: u16 = 0xd03;
const CORTEX_A55: u16 = 0xd05;
const SIMULATOR: u16 = 0xd0f;

type PartNames = &'static [(u16, &'static str)];

/// Implementers, and the names of their parts.
#[rustfmt::skip]
const MAKERS: &[(u8, &str, PartNames)] = &[
    (ARM, "Arm", &[
        (0xb76, "ARM1176"), (0xc05, "Cortex-A5"), (0xc07, "Cortex-A7"), (0xc08, "Cortex-A8"),
        (0xc09, "Cortex-A9"), (0xc0d, "Cortex-A12"), (0xc0e, "Cortex-A17"), (0xc0f, "Cortex-A15"),
        (0xd01, "Cortex-A32"), (0xd02, "Cortex-A34"), (0xd03, "Cortex-A53"), (0xd04, "Cortex-A35"),
        (0xd05, "Cortex-A55"), (0xd06, "Cortex-A65"), (0xd07, "Cortex-A57"), (0xd08, "Cortex-A72"),
        (0xd09, "Cortex-A73"), (0xd0a, "Cortex-A75"), (0xd0b, "Cortex-A76"), (0xd0c, "Neoverse-N1"),
        (0xd0d, "Cortex-A77"), (0xd0e, "Cortex-A76AE"), (0xd0f, "simulator model"),
        (0xd40, "Neoverse-V1"), (0xd41, "Cortex-A78"), (0xd42, "Cortex-A78AE"), (0xd44, "Cortex-X1"),
        (0xd46, "Cortex-A510"), (0xd47, "Cortex-A710"), (0xd48, "Cortex-X2"), (0xd49, "Neoverse-N2"),
        (0xd4a, "Neoverse-E1"), (0xd4b, "Cortex-A78C"), (0xd4c, "Cortex-X1C"), (0xd4d, "Cortex-A715"),
        (0xd4e, "Cortex-X3"), (0xd4f, "Neoverse-V2"), (0xd80, "Cortex-A520"), (0xd81, "Cortex-A720"),
        (0xd82, "Cortex-X4"), (0xd83, "Neoverse-V3AE"), (0xd84, "Neoverse-V3"), (0xd85, "Cortex-X925"),
        (0xd87, "Cortex-A725"), (0xd88, "Cortex-A520AE"), (0xd89, "Cortex-A720AE"), (0xd8a, "C1-Nano"),
        (0xd8b, "C1-Pro"), (0xd8c, "C1-Ultra"), (0xd8e, "Neoverse-N3"), (0xd8f, "Cortex-A320"),
        (0xd90, "C1-Premium"),
    ]),
    (0x42, "Broadcom", &[(0x00f, "Brahma-B15"), (0x100, "Brahma-B53"), (0x516, "Vulcan")]),
    (0x43, "Cavium", &[(0x0a1, "ThunderX"), (0x0a2, "ThunderX 81xx"), (0x0a3, "ThunderX 83xx"), (0x0af, "ThunderX2")]),
    (0x46, "Fujitsu", &[(0x001, "A64FX")]),
    (0x48, "HiSilicon", &[(0xd01, "TaiShan v110"), (0xd40, "Cortex-A76")]),
    (0x4e, "NVIDIA", &[(0x000, "Denver"), (0x003, "Denver 2"), (0x004, "Carmel")]),
    (0x50, "Applied Micro", &[(0x000, "X-Gene")]),
    (0x51, "Qualcomm", &[
        (0x001, "Oryon"), (0x00f, "Scorpion"), (0x02d, "Scorpion"), (0x04d, "Krait"), (0x06f, "Krait"),
        (0x201, "Kryo"), (0x205, "Kryo"), (0x211, "Kryo"), (0x800, "Kryo 2xx Gold"),
        (0x801, "Kryo 2xx Silver"), (0x802, "Kryo 3xx Gold"), (0x803, "Kryo 3xx Silver"),
        (0x804, "Kryo 4xx Gold"), (0x805, "Kryo 4xx Silver"), (0xc00, "Falkor"),
    ]),
    (0x53, "Samsung", &[(0x001, "Exynos M1"), (0x002, "Exynos M3"), (0x003, "Exynos M4"), (0x004, "Exynos M5")]),
    (0x61, "Apple", &[
        (0x022, "M1 Icestorm"), (0x023, "M1 Firestorm"), (0x024, "M1 Pro Icestorm"), (0x025, "M1 Pro Firestorm"),
        (0x028, "M1 Max Icestorm"), (0x029, "M1 Max Firestorm"), (0x032, "M2 Blizzard"), (0x033, "M2 Avalanche"),
    ]),
    (0x6d, "Microsoft", &[(0xd49, "Azure Cobalt 100")]),
    (0xc0, "Ampere", &[(0xac3, "AmpereOne"), (0xac4, "AmpereOne A")]),
];

/// The "little" designs, which are slower than their neighbours whatever their clock rate.
const EFFICIENCY_PARTS: &[(u8, &[u16])] = &[
    (ARM, &[0xc05, 0xc07, 0xd01, 0xd02, 0xd03, 0xd04, 0xd05, 0xd46, 0xd80, 0xd88, 0xd8a, 0xd8f]),
    (0x51, &[0x801, 0x803, 0x805]),
    (0x61, &[0x022, 0x024, 0x028, 0x032]),
];

/// The fields of an Arm core's main ID register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArmId {
    /// Who designed it. Makers reuse one another's part numbers.
    pub implementer: u8,
    /// Which design it is.
    pub part: u16,
    /// Its major revision.
    pub variant: Option<u8>,
    /// Its minor revision.
    pub revision: Option<u8>,
}

impl ArmId {
    pub(super) fn from_cpuinfo(info: &CpuInfo<'_>, cpu: u32) -> Option<Self> {
        let byte = |key: &str| u8::try_from(parse_number(info.get(cpu, key)?)?).ok();
        Some(Self {
            implementer: byte("CPU implementer")?,
            part: u16::try_from(parse_number(info.get(cpu, "CPU part")?)?).ok()?,
            variant: byte("CPU variant"),
            revision: byte("CPU revision"),
        })
    }

    pub(super) fn from_register(text: &str) -> Option<Self> {
        let register = parse_number(text)?;
        Some(Self {
            implementer: (register >> 24) as u8,
            part: (register >> 4 & 0xfff) as u16,
            variant: Some((register >> 20 & 0xf) as u8),
            revision: Some((register & 0xf) as u8),
        })
    }

    pub(super) fn model(self) -> Option<String> {
        let (_, maker, parts) = MAKERS.iter().find(|(code, ..)| *code == self.implementer)?;
        let (_, part) = parts.iter().find(|(code, _)| *code == self.part)?;
        Some(format!("{maker} {part}"))
    }

    pub(super) fn is_efficiency_core(self) -> bool {
        EFFICIENCY_PARTS
            .iter()
            .any(|(maker, parts)| *maker == self.implementer && parts.contains(&self.part))
    }
}

pub(super) fn target(id: Option<ArmId>, version: Option<u32>) -> &'static str {
    match (id.map(|id| (id.implementer, id.part, id.variant)), version) {
        (Some((ARM, CORTEX_A53, _)), _) => "a53",
        // The first A55s lack the dot-product instructions.
        (Some((ARM, CORTEX_A55, Some(1..)) | (ARM, SIMULATOR, _)), _) => "a55-dot",
        (_, Some(8..)) => "armv8",
        (_, Some(7)) => "armv7",
        _ => "generic",
    }
}

fn parse_number(text: &str) -> Option<u64> {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
        .ok()
}
