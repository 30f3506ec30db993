//! These link tiny programs with the real toolchain, and read back what xtask makes of them.

mod fuzz;

use std::collections::BTreeMap;
use std::io::Cursor;
use std::process::Command;

use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, elf::PT_LOAD, elf::PT_NOTE};
use tessera_abi::bundle::{self as abi, Grants, Header, Span};
use tessera_abi::layout::{CHUNK_SIZE, IC2_BASE, IMAGE_OFFSET, slot_base};
use zerocopy::FromBytes;

use super::elf::Elf;
use super::*;
use crate::board::Arch;
use crate::root::{Node, Tree};
use crate::system::{Class, Domain, Restart, Route};

const PRELUDE: &str = "#![no_std]\n#![no_main]\n\
    #[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }\n";
/// `POINTER` holds the address of `_start`.
const SERVICE: &str = "#[no_mangle] extern \"C\" fn _start() {}\n\
    #[no_mangle] static mut POINTER: extern \"C\" fn() = _start;";
const KERNEL: &str = r#"core::arch::global_asm!(
    ".section .head, \"ax\"", ".global _start", "_start: .zero 56", ".ascii \"ARM\\x64\"",
    ".section .note.pvh, \"a\", %note", ".long 4, 4, 18", ".asciz \"Xen\"", ".long 0x280000",
);"#;
const KERNEL_SCRIPT: &str = "SECTIONS { . = 0xffffffff80080000; .head : AT(0x280000) { *(.head) } \
    .note.pvh : { KEEP(*(.note.pvh)) } .bss : { . += 0x3000; } . = ALIGN(4096); __bundle = .; }";

fn link(arch: Arch, source: &str, arguments: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("main.rs"), [PRELUDE, source].concat()).unwrap();
    fs::write(path("kernel.ld"), KERNEL_SCRIPT).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.current_dir(host::workspace()).arg(path("main.rs")).arg("-o").arg(path("out"));
    rustc.args(["--target", arch.rust_target(), "-Crelocation-model=pie", "-L"]).arg(folder.path());
    if let Some(sysroot) = crate::tools::rust::provide_target(arch).unwrap() {
        rustc.arg("--sysroot").arg(sysroot);
    }
    host::output(rustc.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}"))))
        .unwrap();
    fs::read(path("out")).unwrap()
}

fn service(arch: Arch, more: &[&str]) -> Vec<u8> {
    link(arch, SERVICE, &[&["-pie", "--undefined=POINTER"], more].concat())
}

/// A core, and two services that share an image.
fn layout() -> Layout {
    let domain = |name: &str, class, slot, image: &str| Domain {
        machine: None,
        name: name.into(),
        class,
        slot,
        displacement: 0,
        restart: Restart::Stop,
        stacks: Default::default(),
        policy: abi::Policy { watchdog: slot.into(), ..Default::default() },
        grants: Grants::POWER,
        package: String::new(),
        image: image.into(),
        routes: vec![Route {
            interface: "echo".into(),
            server: "other".into(),
            domain: 2,
            channel: None,
        }],
        linux: None,
        static_heap: 0,
        registers: None,
        config: Vec::new(),
    };
    let domains = vec![
        domain("core", Class::Ic0, 0, "tessera"),
        domain("init", Class::Ic2, 0, "service"),
        domain("other", Class::Ic1, 3, "service"),
    ];
    let (name, features, contents, programs) = Default::default();
    Layout {
        projects: Vec::new(),
        abi: Default::default(),
        tee: None,
        command: Vec::new(),
        startup: Default::default(),
        compiled: Vec::new(),
        unguarded: Vec::new(),
        name,
        features,
        domains,
        devices: Vec::new(),
        clusters: Vec::new(),
        served: Default::default(),
        contents,
        programs,
    }
}

fn items<T: FromBytes>(bundle: &[u8], span: Span) -> Vec<T> {
    assert_eq!(span.offset % 8, 0);
    let bytes = &bundle[span.offset as usize..][..span.len as usize];
    bytes.chunks(size_of::<T>()).map(|item| T::read_from_bytes(item).unwrap()).collect()
}

/// The bundle of an image, and its physical address.
fn find_bundle(arch: Arch, image: &[u8], kernel: &Elf) -> (Vec<u8>, u64) {
    let offset = kernel.symbol("__bundle").unwrap() - kernel.symbol("_start").unwrap();
    if arch == Arch::Aarch64 {
        assert_eq!(image[16..24], (image.len() as u64).to_le_bytes());
        return (image[offset as usize..].to_vec(), 0x8_0000 + offset);
    }
    let elf = Elf::parse(image).unwrap();
    assert_eq!(&elf.data(elf.headers(PT_NOTE)[0]).unwrap()[12..16], b"Xen\0");
    let last = *elf.headers(PT_LOAD).last().unwrap();
    assert_eq!(last.p_paddr(LE), 0x28_0000 + offset);
    (elf.data(last).unwrap().to_vec(), last.p_paddr(LE))
}

#[test]
fn an_image_holds_relocated_services_and_a_root_at_a_chunk_boundary() {
    for arch in Arch::ALL {
        let (kernel, service) =
            (link(arch, KERNEL, &["-Tkernel.ld", "--no-pie"]), service(arch, &[]));
        let files = BTreeMap::from([
            ("tessera".into(), kernel.clone()),
            ("service".into(), service.clone()),
        ]);
        let (mut tree, mut image) = (Tree::default(), Cursor::new(Vec::new()));
        tree.insert("/a", Node::file("a", 0o644)).unwrap();
        let header = bundle::header(&Options::default(), true).unwrap();
        let programs = [vec!["/a".to_owned(), "b".to_owned()]];
        Programs { arch, kernel: "tessera", files, kernels: BTreeMap::new() }
            .write_image(&layout(), header, (&programs, &Default::default()), &tree, &mut image)
            .unwrap();

        let (bundle, physical) = find_bundle(arch, image.get_ref(), &Elf::parse(&kernel).unwrap());
        let header = Header::read_from_prefix(&bundle).unwrap().0;
        assert_eq!((header.magic, header.flags), (abi::MAGIC, abi::FLAG_HOSTED));
        assert_eq!((physical + header.root.offset) % CHUNK_SIZE as u64, 0);
        assert_eq!(header.root.offset + header.root.len, bundle.len() as u64);
        assert!(bundle[header.root.offset as usize..].starts_with(&tessera_abi::archive::MAGIC));

        let domains: Vec<abi::Domain> = items(&bundle, header.domains);
        let config = items::<u8>(&bundle, domains[1].config);
        let (policies, programs) = <[abi::Policy; 3]>::read_from_prefix(&config).unwrap();
        assert_eq!(policies.map(|it| it.watchdog), [0, 1, 2].map(|it| u64::from(domains[it].slot)));
        assert_eq!(programs, b"/a\0b\0\xff");
        let route = items::<abi::Route>(&bundle, domains[0].routes)[0];
        assert_eq!(
            (route.interface, route.domain, route.server.as_str()),
            (abi::interface_id("echo"), 2, "other")
        );
        let symbol = |name| Elf::parse(&service).unwrap().symbol(name).unwrap() + IMAGE_OFFSET;
        let moved = items::<abi::Domain>(&bundle, header.domains_without_ic1)[2];
        assert_eq!((moved.name, moved.class), (domains[2].name, 2));
        for (domain, area) in
            [(domains[1], IC2_BASE), (domains[2], slot_base(3)), (moved, IC2_BASE)]
        {
            assert_eq!(domain.entry, area + symbol("_start"));
            let (segments, pointer) =
                (items::<abi::Segment>(&bundle, domain.segments), area + symbol("POINTER"));
            let home = segments.iter().rfind(|segment| segment.address <= pointer).unwrap();
            let data = items::<u8>(&bundle, home.data);
            assert_eq!(data[(pointer - home.address) as usize..][..8], domain.entry.to_le_bytes());
            assert!(segments.iter().all(|segment| segment.address % 4096 == 0));

            let symbols = items::<abi::Symbol>(&bundle, domain.symbols);
            let start = symbols.iter().find(|symbol| symbol.address == domain.entry).unwrap();
            assert_eq!(&bundle[start.name_offset as usize..][..start.name_len as usize], b"_start");
        }
    }
}

#[test]
fn a_service_that_cannot_be_moved_or_protected_is_refused() {
    let error = |arguments| {
        let bytes = service(Arch::X86_64, arguments);
        Elf::parse(&bytes).unwrap().relocate(IC2_BASE).unwrap_err().to_string()
    };
    assert!(error(&["--no-pie"]).contains("not position-independent"));
    assert!(error(&["--omagic"]).contains("is writable"));
    assert!(error(&["--nmagic"]).contains("shares a page"));
    assert!(error(&["--pack-dyn-relocs=relr"]).contains("without addends"));
}

#[test]
fn a_device_tree_loses_only_the_named_node() {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let (a, b) = (u32::from_be_bytes(*b"a\0\0\0"), u32::from_be_bytes(*b"b\0\0\0"));
    // The property of `a` looks like the start of `b`.
    let before = [0, 0, 12, 1, 0, 1, a, 3, 8, 0, 1, b, 2];
    let mut tree = words(&[&before[..], &[1, b, 3, 1, 0, 0, 2, 2, 9]].concat());
    assert_eq!(linux::remove_leaf(&mut tree, "c"), None);
    linux::remove_leaf(&mut tree, "b").unwrap();
    assert_eq!(tree, words(&[&before[..], &[4, 4, 4, 4, 4, 4, 4, 2, 9]].concat()));
}

#[test]
fn linux_is_joined_only_at_its_address_and_above_the_base() {
    let start = IC2_BASE + (2 << 20);
    let join = |base_at: u64, linux_at: u64| {
        let place = format!("--image-base={linux_at:#x}");
        let linux =
            link(Arch::Aarch64, SERVICE, &["--no-pie", &place, "-zseparate-loadable-segments"]);
        let mut segments = Elf::parse(&service(Arch::Aarch64, &[]))?.relocate(base_at)?;
        let own = segments.len();
        bundle::join(&mut segments, &Elf::parse(&linux)?)?;
        anyhow::Ok(segments[own].address)
    };
    assert_eq!(join(IC2_BASE, start).unwrap(), start);
    for (base_at, linux_at, expected) in [
        (start, start, "past the start of Linux"),
        (IC2_BASE, start + (2 << 20), "Linux starts at 0x100400000, not 0x100200000"),
        (IC2_BASE, start + (30 << 20), "past the room for an image"),
    ] {
        let message = format!("{:#}", join(base_at, linux_at).unwrap_err());
        assert!(message.contains(expected), "{message}");
    }
}
