//! A program's first stack (System V ABI, "Process Initialization").

use alloc::vec::Vec;
use core::ops::Range;

use linux_raw_sys::auxvec::{AT_EXECFN, AT_NULL, AT_PLATFORM, AT_RANDOM};
use tessera_interfaces::Result;

use super::arguments::Arguments;
use crate::arch::PLATFORM;
use crate::zeros;

const WORD: u64 = size_of::<u64>() as u64;

pub struct Stack {
    /// Everything from `pointer` to the top.
    pub bytes: Vec<u8>,
    pub pointer: u64,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    /// Where the auxiliary vector lies in `bytes`.
    pub vector: Range<usize>,
}

/// `vector` is the auxiliary vector, but for the entries that point into the stack.
pub fn build(
    top: u64,
    strings: &Arguments<'_>,
    file_name: &[u8],
    seed: &[u8; 16],
    vector: &[(u32, u64)],
) -> Result<Stack> {
    let name = top - WORD - (file_name.len() as u64 + 1);
    let environment = name - strings.environment.len() as u64;
    let arguments = environment - strings.arguments.len() as u64;
    let platform = arguments - PLATFORM.len() as u64;
    let random = platform - seed.len() as u64;
    let last = [(AT_RANDOM, random), (AT_EXECFN, name), (AT_PLATFORM, platform), (AT_NULL, 0)];
    let words = 3 + strings.lengths.len() + 2 * (vector.len() + last.len());
    let pointer = (random - words as u64 * WORD) & !15;

    let mut bytes = zeros((top - pointer) as usize)?;
    let mut place = |address: u64, data: &[u8]| {
        bytes[(address - pointer) as usize..][..data.len()].copy_from_slice(data);
    };
    place(name, file_name);
    place(environment, strings.environment);
    place(arguments, &strings.arguments);
    place(platform, PLATFORM);
    place(random, seed);

    let mut next = pointer;
    let mut push = |word: u64| {
        place(next, &word.to_le_bytes());
        next += WORD;
    };
    push(strings.count as u64);
    let mut string = arguments;
    for list in <[_; 2]>::from(strings.lengths.split_at(strings.count)) {
        for &len in list {
            push(string);
            string += u64::from(len);
        }
        push(0);
    }
    for &(key, value) in vector.iter().chain(&last) {
        push(key.into());
        push(value);
    }
    let vector = (3 + strings.lengths.len()) * WORD as usize..words * WORD as usize;
    Ok(Stack {
        bytes,
        pointer,
        vector,
        arguments: arguments..environment,
        environment: environment..name,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::until_nul;

    #[test]
    fn every_pointer_on_the_stack_leads_to_its_string() {
        let strings = Arguments::new(b"ls\0\0A=b\0", 2).unwrap();
        let stack = build(0x10000, &strings, b"/bin/ls", &[7; 16], &[(6, 4096)]).unwrap();
        let word = |i: usize| u64::from_le_bytes(stack.bytes[i * 8..][..8].try_into().unwrap());
        let target = |i| &stack.bytes[(word(i) - stack.pointer) as usize..];
        assert_eq!((stack.pointer % 16, stack.pointer + stack.bytes.len() as u64), (0, 0x10000));
        assert_eq!([0, 3, 5, 6, 7].map(word), [2, 0, 0, 6, 4096]);
        assert_eq!([8, 10, 12, 14].map(|i| word(i) as u32), [AT_RANDOM, AT_EXECFN, AT_PLATFORM, 0]);
        assert_eq!(
            [1, 2, 4, 11, 13].map(|i| until_nul(target(i))),
            [b"ls", &b""[..], b"A=b", b"/bin/ls", until_nul(PLATFORM)]
        );
        assert_eq!(target(9)[..16], [7; 16]);
        assert_eq!((stack.arguments, stack.environment.end), (word(1)..word(4), word(11)));
    }
}
