//! Instruction sets, and which of them this processor has.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

/// An instruction set that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// Plain Rust, right on any processor.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// [`Isa::Avx2`] with AVX-VNNI's integer dot products.
    Avx2Vnni,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// [`Isa::Avx512`] with VNNI's integer dot products.
    Avx512Vnni,
    /// 64-bit Arm's vectors.
    Neon,
    /// [`Isa::Neon`] with 8-bit dot products.
    NeonDot,
}

/// Every set and its name, slowest first.
const SETS: [(Isa, &str); 7] = [
    (Isa::Portable, "portable"),
    (Isa::Avx2, "avx2"),
    (Isa::Avx2Vnni, "avx2-vnni"),
    (Isa::Avx512, "avx512"),
    (Isa::Avx512Vnni, "avx512-vnni"),
    (Isa::Neon, "neon"),
    (Isa::NeonDot, "neon-dot"),
];

static SUPPORTED: LazyLock<[bool; SETS.len()]> = LazyLock::new(|| SETS.map(|(isa, _)| isa.probe()));

impl Isa {
    /// The set that the environment variable `SALTUS_ISA` names, or else the fastest that this processor has.
    ///
    /// # Errors
    /// If the variable names an unknown set, or one that this processor lacks.
    pub fn detect() -> Result<Self, String> {
        match std::env::var_os("SALTUS_ISA").filter(|name| !name.is_empty()) {
            Some(name) => name.to_string_lossy().parse().map_err(|cause| format!("SALTUS_ISA: {cause}")),
            None => Ok(Self::best()),
        }
    }

    /// The fastest set that this processor has.
    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::Portable)
    }

    /// Every set that this processor has, slowest first.
    pub fn available() -> Vec<Self> {
        SETS.iter().map(|&(isa, _)| isa).filter(|isa| isa.is_supported()).collect()
    }

    /// Whether this processor has the set.
    #[inline]
    pub fn is_supported(self) -> bool {
        SUPPORTED[self as usize]
    }

    /// The same set without integer dot products: all that float kernels tell apart.
    #[inline]
    pub const fn without_dot(self) -> Self {
        match self {
            Self::Avx2Vnni => Self::Avx2,
            Self::Avx512Vnni => Self::Avx512,
            Self::NeonDot => Self::Neon,
            plain => plain,
        }
    }

    /// The number of `f32` in a vector.
    #[inline]
    pub const fn lanes(self) -> usize {
        match self.without_dot() {
            Self::Avx512 => 16,
            Self::Avx2 => 8,
            _ => 4,
        }
    }

    /// The number of vector registers.
    #[inline]
    pub const fn registers(self) -> usize {
        match self.without_dot() {
            Self::Avx512 | Self::Neon => 32,
            _ => 16,
        }
    }

    /// Whether this processor runs two additions beside its two multiply-adds in every cycle, as AMD's Zen 5 does.
    pub(crate) fn has_spare_adders(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        static IS_ZEN_5: LazyLock<bool> = LazyLock::new(|| {
            let (vendor, signature) = (std::arch::x86_64::__cpuid(0), std::arch::x86_64::__cpuid(1).eax);
            let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
            vendor.ebx.to_le_bytes() == *b"Auth" && family >= 0x1a
        });
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => *IS_ZEN_5,
            _ => false,
        }
    }

    fn probe(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        macro_rules! has {
            ($($feature:tt),+) => { $(std::arch::is_x86_feature_detected!($feature))&&+ };
        }
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2", "fma", "f16c", "bmi1", "bmi2"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni => Self::Avx2.probe() && has!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Self::Avx2.probe() && has!("avx512f", "avx512bw", "avx512dq", "avx512vl"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Self::Avx512.probe() && has!("avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => Self::Neon.probe() && std::arch::is_aarch64_feature_detected!("dotprod"),
            _ => false,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(SETS[*self as usize].1)
    }
}

impl FromStr for Isa {
    type Err = String;

    /// The set of that name, if this processor has it.
    fn from_str(name: &str) -> Result<Self, String> {
        let problem = match SETS.iter().find(|(_, known)| known.eq_ignore_ascii_case(name.trim())) {
            Some(&(isa, _)) if isa.is_supported() => return Ok(isa),
            Some(_) => "is not supported by this processor",
            None => "is unknown",
        };
        let choices: Vec<_> = Self::available().iter().map(Self::to_string).collect();
        Err(format!("the instruction set {name:?} {problem}; choose from {}", choices.join(", ")))
    }
}
