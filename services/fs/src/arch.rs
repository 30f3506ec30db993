//! What `/proc/cpuinfo` says of a core. Every core is taken to be like the first.

use tessera_interfaces::Result;
use tessera_runtime::info;

use crate::generated::Text;

/// How fast the CPU's counter runs.
fn kilohertz() -> u64 {
    (1_000_000 << 32) / info().tick_scale
}

/// Writes the names of the bits that are set. `names` has one for each bit from 0 on, or a dash.
fn flags(text: &mut Text, bits: u64, names: &str) -> Result<()> {
    let mut set =
        names.split(' ').enumerate().filter(|&(bit, name)| bits >> bit & 1 != 0 && name != "-");
    set.try_for_each(|(_, name)| write!(text, " {name}"))
}

#[cfg(target_arch = "aarch64")]
pub fn describe_core(_: u32, text: &mut Text) -> Result<()> {
    let ([id, capabilities], loops) = (info().processor, kilohertz() / 5);
    write!(text, "BogoMIPS\t: {}.{:02}\nFeatures\t:", loops / 100, loops % 100)?;
    flags(text, capabilities, "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics")?;
    writeln!(text, "\nCPU implementer\t: {:#04x}\nCPU architecture: 8", id >> 24 & 0xff)?;
    writeln!(text, "CPU variant\t: {:#x}\nCPU part\t: {:#05x}", id >> 20 & 0xf, id >> 4 & 0xfff)?;
    writeln!(text, "CPU revision\t: {}", id & 0xf)
}

/// Flags that need the kernel's help are left out, unless it gives that help.
#[cfg(target_arch = "x86_64")]
pub fn describe_core(core: u32, text: &mut Text) -> Result<()> {
    use core::arch::x86_64::{__cpuid_count, CpuidResult};

    use zerocopy::IntoBytes;

    const EXTENDED: u32 = 0x8000_0000;
    let leaf = |number: u32| {
        let exists = number <= __cpuid_count(number & EXTENDED, 0).eax;
        if exists {
            __cpuid_count(number, 0)
        } else {
            CpuidResult { eax: 0, ebx: 0, ecx: 0, edx: 0 }
        }
    };
    let (vendor, basic, extended, later) = (leaf(0), leaf(1), leaf(EXTENDED + 1), leaf(7));
    let field = |shift: u32, mask: u64| info().processor[0] >> shift & mask;
    let family = field(8, 0xf) + if field(8, 0xf) == 0xf { field(20, 0xff) } else { 0 };
    let model = field(4, 0xf) | if family >= 6 { field(16, 0xf) << 4 } else { 0 };
    let brand = [2, 3, 4].map(|part| leaf(EXTENDED + part)).map(|r| [r.eax, r.ebx, r.ecx, r.edx]);
    let (speed, cores, widths) = (kilohertz(), info().cpus, leaf(EXTENDED + 8).eax);

    write!(text, "vendor_id\t: ")?;
    text.bytes([vendor.ebx, vendor.edx, vendor.ecx].as_bytes())?;
    write!(text, "\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: ")?;
    text.bytes(crate::copy::unpadded(brand.as_bytes()).trim_ascii())?;
    writeln!(
        text,
        "\nstepping\t: {}\ncpu MHz\t\t: {}.{:03}",
        field(0, 0xf),
        speed / 1000,
        speed % 1000
    )?;
    writeln!(
        text,
        "physical id\t: 0\nsiblings\t: {cores}\ncore id\t\t: {core}\ncpu cores\t: {cores}"
    )?;
    write!(text, "fpu\t\t: yes\ncpuid level\t: {}\nflags\t\t:", vendor.eax)?;
    [
        (basic.edx, "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 - clflush - - - mmx fxsr sse sse2"),
        (extended.edx >> 11, "syscall - - - - - - - - nx - mmxext - - - pdpe1gb rdtscp - lm"),
        (basic.ecx, "pni pclmulqdq - - - - - - - ssse3 - - fma cx16 - - - - - sse4_1 sse4_2 x2apic movbe popcnt - aes xsave - avx f16c rdrand hypervisor"),
        (extended.ecx, "lahf_lm - - - - abm sse4a - 3dnowprefetch"),
        (later.ebx, "- - - bmi1 - avx2 - smep bmi2 erms - - - - - - - - rdseed adx smap - - clflushopt clwb - - - - sha_ni"),
    ]
    .iter()
    .try_for_each(|&(bits, names)| flags(text, bits.into(), names))?;
    writeln!(text, "\nbogomips\t: {}.{:02}", speed / 500, speed / 5 % 100)?;
    writeln!(text, "address sizes\t: {} bits physical, 48 bits virtual", widths & 0xff)
}
