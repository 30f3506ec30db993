//! The scanner on code that is put together here. `isolation/scanner` gives it whole images.

use tessera_mutator::{Mutator, seeds};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::*;

const START: u64 = 0x1000;
const RET: u8 = 0xc3;

/// The one function, `culprit`.
fn code(bytes: &[u8]) -> Code {
    let (address, size) = (START, bytes.len() as u64);
    let text = Segment { address, size, data: bytes.to_vec(), writable: false, executable: true };
    let functions = vec![Function { address, size, name: "culprit".into() }];
    Code { segments: vec![text], functions, entry: START, exempt: Vec::new() }
}

#[test]
fn each_way_out_of_a_domain_on_arm_is_refused_with_its_place() {
    const NOP: u32 = 0xd503_201f;
    for (word, what) in [
        (0xd510_0240_u32, "msr"), // mdscr_el1
        (0xd518_c000, "msr"),     // vbar_el1
        (0xd503_48df, "msr"),     // daifset
        (0xd500_41bf, "msr"),     // spsel
        (0xd538_2140, "mrs"),     // The signing key
        (0xd69f_03e0, "eret"),
        (0xd400_0002, "another exception level"), // hvc
        (0xd400_0003, "another exception level"), // smc
        (0xd508_871f, "maintenance"),             // tlbi vmalle1
        (0xd508_7620, "maintenance"),             // dc ivac, which no watchpoint sees
        (0xf840_0820, "unprivileged"),            // ldtr
        (0xdac1_0420, "pointer authentication"),  // pacib
        (0xd503_207f, "a wait"),                  // wfi
        (0x9e66_0000, "floating point"),          // fmov
        (0x1400_1000, "a branch out"),
    ] {
        let code = code(&[NOP.to_le_bytes(), word.to_le_bytes()].concat());
        let refusal = refuse(&code, aarch64::check(&code)).unwrap_err().to_string();
        assert!(refusal.contains("culprit+0x4") && refusal.contains(what), "{word:#x}: {refusal}");
    }
}

/// Every system instruction, and a sample of the rest.
#[test]
fn a_disassembler_finds_nothing_privileged_in_what_is_allowed_on_arm() {
    const FORBIDDEN: [&str; 12] =
        ["eret", "drps", "hvc", "smc", "hlt", "dcps", "wf", "ldtr", "sttr", "at ", "tlbi", "ic "];
    const SYSTEM: [&str; 6] = ["nzcv", "cntvct_el0", "cntfrq_el0", "ctr_el0", "cvac", "civac"];
    let sample = seeds(1).flat_map(|seed| {
        let mut random = Mutator::new(seed);
        std::iter::repeat_with(move || random.u32(..)).take(50_000)
    });
    let mut allowed = 0;
    for word in (0xd400_0000..0xd700_0000).step_by(32).flat_map(|it| [it, it | 31]).chain(sample) {
        if aarch64::is_allowed(word)
            && let Ok(found) =
                InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes()))
        {
            let text = found.to_string();
            assert!(!FORBIDDEN.iter().any(|it| text.starts_with(it)), "{word:#x} is {text}");
            let is_system = ["msr", "mrs", "sys", "dc "].iter().any(|it| text.starts_with(it));
            // Those that it does not know by name have 3 as their op1, which is EL0's.
            let is_el0s = SYSTEM.iter().any(|it| text.contains(it))
                || word >> 16 & 7 == 3 && word >> 19 & 3 != 0;
            assert!(!is_system || is_el0s || word >> 12 & 0xfff == 0x033, "{word:#x} is {text}");
            allowed += 1;
        }
    }
    assert!(allowed > 10_000, "only {allowed} are allowed");
}

#[test]
fn each_way_out_of_a_domain_on_x86_is_refused_with_its_place() {
    for (bytes, what) in [
        (&[0x0f, 0x30][..], "wrmsr"),
        (&[0x0f, 0x22, 0xd8], "mov"), // cr3
        (&[0x0f, 0x23, 0xc0], "mov"), // dr0
        (&[0x8e, 0xe8], "mov"),       // gs
        (&[0x65, 0x8b, 0x00], "mov"), // From gs:[rax]
        (&[0x0f, 0x01, 0x18], "lidt"),
        (&[0x0f, 0x01, 0xcb], "stac"),
        (&[0x0f, 0x01, 0xf8], "swapgs"),
        (&[0x0f, 0x05], "syscall"),
        (&[0xfa], "cli"),
        (&[0x9d], "popf"),
        (&[0xee], "out"),
        (&[0x48, 0xcf], "iret"),
        (&[0xcd, 0x0e], "int"),
        (&[0xff, 0x28], "jmp"), // Far
        (&[0xeb, 0xff, 0xc0], "a branch to none"),
    ] {
        let refusal =
            x86_64::clear(code(&[&[0x90], bytes, &[RET]].concat())).unwrap_err().to_string();
        assert!(refusal.contains("culprit+0x1") && refusal.contains(what), "{bytes:x?}: {refusal}");
    }
}

#[test]
fn what_hides_in_a_constant_or_between_two_instructions_is_removed() {
    for bytes in [
        &[0xb8, 0x0f, 0x30, 0, 0][..], // mov eax, 0x300f
        &[0x48, 0xb8, 1, 0x0f, 0x22, 0xd8, 0x0f, 0x01, 0x18, 2], // mov rax, with two
        &[0x8b, 0x80, 0x0f, 0x30, 0, 0], // mov eax, [rax + 0x300f]
        &[0xc7, 0x44, 0x24, 8, 0x0f, 0x06, 0, 0], // mov dword [rsp + 8], 0x60f
        &[0x69, 0xc1, 0x0f, 0x30, 0, 0], // imul eax, ecx, 0x300f
        &[0x68, 0x0f, 0x30, 0, 0],     // push 0x300f
        &[0x83, 0xe0, 0x0f, 0x30, 0xc8], // and eax, 15; xor al, cl
        &[0x83, 0xe0, 0x0f, 0x01, 0xd1], // and eax, 15; add ecx, edx
    ] {
        let whole = [bytes, &[RET]].concat();
        assert!(x86_64::hidden::all(&whole).count() > 0, "{bytes:x?} hides nothing");
        let Code { mut segments, mut functions, .. } = code(&whole);
        x86_64::clear(code(&whole)).unwrap().apply(0, &mut segments, &mut functions);
        assert!(segments.iter().all(|it| x86_64::hidden::all(&it.data).count() == 0), "{bytes:x?}");
        assert!(
            segments.len() == 2 && functions.iter().all(|it| it.name == "culprit"),
            "{bytes:x?}"
        );
    }
}

#[test]
fn an_exempt_function_is_left_as_it_is() {
    let mut marked = code(&[0x0f, 0x30, RET]);
    marked.exempt.push(START..START + 3);
    assert!(x86_64::clear(marked).is_ok_and(|amendment| amendment.patches.is_empty()));
}
