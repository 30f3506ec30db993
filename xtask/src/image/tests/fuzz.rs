//! Damaged images of services, and damaged device trees.

use tessera_abi::layout::INFO_OFFSET;
use tessera_mutator::fuzz;

use super::*;

#[test]
fn an_image_is_refused_or_stays_in_its_area_with_no_page_shared() {
    let images = Arch::ALL.map(|arch| service(arch, &[]));
    let base = slot_base(3) + IMAGE_OFFSET;
    fuzz(1500, |mutator| {
        let mut bytes = mutator.pick(&images).clone();
        mutator.overwrite(&mut bytes);
        let Ok(elf) = Elf::parse(&bytes) else { return false };
        let _ = (elf.functions(base), elf.variable("POINTER"), elf.symbol("_start"));
        let Ok(segments) = elf.relocate(base) else { return false };
        let mut free = base;
        for it in segments {
            assert!(it.address >= free && it.address % 4096 == 0, "{:#x}", it.address);
            assert!(it.data.len() as u64 <= it.size && !(it.writable && it.executable));
            free = (it.address + it.size).next_multiple_of(4096);
        }
        assert!(free <= slot_base(3) + INFO_OFFSET);
        true
    });
}

#[test]
fn a_device_tree_loses_its_node_or_stays_as_it_was() {
    let [a, b] = [b"a\0\0\0", b"b\0\0\0"].map(|name| u32::from_be_bytes(*name));
    let words = [0, 0, 12, 1, 0, 1, a, 3, 8, 0, 1, b, 2, 1, b, 3, 1, 0, 0, 2, 2, 9];
    fuzz(1000, |mutator| {
        let before = mutator.bytes(words.map(u32::to_be_bytes).as_flattened());
        let mut after = before.clone();
        let is_removed = linux::remove_leaf(&mut after, "b").is_some();
        assert_eq!(is_removed, before != after);
        is_removed
    });
}
