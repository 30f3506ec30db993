//! Damaged programs, scripts and lists of arguments.

extern crate std;

use alloc::vec::Vec;

use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::{MMAP_TOP, STACK_TOP};
use tessera_mutator::{Mutator, fuzz};

use super::{Arguments, Bases, Elf, Layout, PAGE, script};

/// The headers of this test's own program, which is dynamically linked.
fn headers() -> Vec<u8> {
    let mut bytes = alloc::vec![0; 1024];
    let mut file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
    std::io::Read::read_exact(&mut file, &mut bytes).unwrap();
    bytes
}

fn parse(mutator: &mut Mutator, original: &[u8]) -> Option<Elf> {
    const KIND: usize = 16;
    let mut original = original.to_vec();
    original[KIND] = *mutator.pick(&[object::elf::ET_EXEC, object::elf::ET_DYN]) as u8;
    let file = &mutator.bytes(&original)[..];
    let elf = Elf::parse(&file).ok()?;
    let linker = elf.interpreter(&file).ok()?.unwrap_or_default();
    assert!(linker.len() < super::MAX_PATH && !linker.contains(&0));
    Some(elf)
}

#[test]
fn a_program_is_refused_or_lies_on_whole_pages_below_the_stack() {
    let original = headers();
    fuzz(2000, |mutator| {
        let bases = Bases::scattered([(); 4].map(|()| mutator.number(32) as u32));
        let Some(program) = parse(mutator, &original) else { return false };
        let linker = mutator.bool().then(|| parse(mutator, &original)).flatten();
        let linker = linker.as_ref().map(|linker| (linker, FileId(2)));
        let Ok(layout) = Layout::new((&program, FileId(1)), linker, bases) else { return false };
        assert!(layout.entry < STACK_TOP && layout.brk < STACK_TOP);
        for it in &layout.segments {
            assert_eq!((it.address | it.len | it.offset) % PAGE, 0, "{it:x?}");
            assert!(it.len != 0 && it.file_len <= it.len, "{it:x?}");
            assert!(it.address.checked_add(it.len).unwrap() <= MMAP_TOP, "{it:x?}");
        }
        true
    });
}

#[test]
fn a_script_gives_strings_that_exec_can_pass_on() {
    let samples = ["#!/bin/sh\necho", "#! /usr/bin/env\tpython3 -u \n", "#!a"];
    fuzz(1000, |mutator| {
        let (strings, count) = (mutator.bytes(b"name\0one\0\0A=b\0"), mutator.usize(..4));
        let head = mutator.rough_text(&samples);
        let Ok(Some(line)) = script::parse(&head) else { return false };
        let argument = line.argument.unwrap_or(b"none");
        assert!(!line.interpreter.is_empty() && !argument.is_empty());
        assert!(!line.interpreter.iter().any(|byte| b" \t\n\0".contains(byte)));
        assert!(!argument.iter().any(|byte| b"\n\0".contains(byte)));
        let Ok(mut all) = Arguments::new(&strings, count) else { return false };
        all.interpret(&line, b"script").unwrap();
        let lengths = |list: &[u8]| {
            Vec::from_iter(list.split_inclusive(|&byte| byte == 0).map(|it| it.len() as u32))
        };
        assert_eq!(lengths(&all.arguments), all.lengths[..all.count]);
        assert_eq!(lengths(all.environment), all.lengths[all.count..]);
        true
    });
}
