//! A new program's arguments and environment: runs of strings that each end with a NUL.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::processes::MAX_EXEC_STRINGS;
use tessera_runtime::Errno;

use super::script::Line;

/// Linux's `MAX_ARG_STRLEN`, and the least room that it gives all the strings together.
const MAX_STRING: usize = 128 << 10;

pub struct Arguments<'a> {
    pub arguments: Cow<'a, [u8]>,
    pub environment: &'a [u8],
    /// The length of each string, with its NUL: the arguments', then the environment's.
    pub lengths: Vec<u32>,
    /// How many are arguments. Never 0.
    pub count: usize,
}

fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    vector.try_reserve(more).map_err(|_| Errno::ENOMEM)
}

impl<'a> Arguments<'a> {
    /// The first `count` of `strings` are the arguments.
    pub fn new(strings: &'a [u8], count: usize) -> Result<Self> {
        // A program that is given no arguments gets an empty one, as on Linux.
        let mut lengths = Vec::from_iter((count == 0).then_some(1));
        let mut rest = strings;
        while !rest.is_empty() {
            let string = core::ffi::CStr::from_bytes_until_nul(rest).map_err(|_| Errno::EINVAL)?;
            let len = string.count_bytes() + 1;
            if len > MAX_STRING {
                return Err(Errno::E2BIG);
            }
            reserve(&mut lengths, 1)?;
            lengths.push(len as u32);
            rest = &rest[len..];
        }
        let split = lengths.get(..count).ok_or(Errno::EINVAL)?.iter().sum::<u32>();
        let (arguments, environment) = strings.split_at(split as usize);
        let arguments = if count == 0 { b"\0" } else { arguments };
        Ok(Self { arguments: arguments.into(), environment, lengths, count: count.max(1) })
    }

    /// Puts the interpreter, its argument and the script in place of the first argument.
    pub fn interpret(&mut self, line: &Line<'_>, script: &[u8]) -> Result<()> {
        let front = [Some(line.interpreter), line.argument, Some(script)].into_iter().flatten();
        let kept = &self.arguments[self.lengths[0] as usize..];
        let mut arguments = Vec::new();
        reserve(&mut arguments, front.clone().map(|s| s.len() + 1).sum::<usize>() + kept.len())?;
        reserve(&mut self.lengths, 2)?;
        for string in front.clone() {
            arguments.extend_from_slice(string);
            arguments.push(0);
        }
        arguments.extend_from_slice(kept);
        self.arguments = arguments.into();
        self.count += front.clone().count() - 1;
        self.lengths.splice(..1, front.map(|string| string.len() as u32 + 1));
        Ok(())
    }

    /// The strings, `more` bytes and the pointers may take a quarter of the stack.
    pub fn check_size(&self, more: usize, stack_limit: u64) -> Result<()> {
        let room = (stack_limit as usize / 4).clamp(MAX_STRING, MAX_EXEC_STRINGS);
        let pointers = self.lengths.len() * size_of::<u64>();
        let size = self.arguments.len() + self.environment.len() + more + pointers;
        if size <= room { Ok(()) } else { Err(Errno::E2BIG) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_takes_the_place_of_the_first_argument() {
        let mut strings = Arguments::new(b"name\0one\0A=b\0", 2).unwrap();
        strings.interpret(&Line { interpreter: b"/sh", argument: Some(b"-e") }, b"./s").unwrap();
        assert_eq!(&*strings.arguments, b"/sh\0-e\0./s\0one\0");
        assert_eq!((strings.count, strings.environment), (4, &b"A=b\0"[..]));
        assert_eq!(strings.lengths, [4, 3, 4, 4, 4]);
    }

    #[test]
    fn no_arguments_become_one_empty_argument() {
        let strings = Arguments::new(b"A=b\0", 0).unwrap();
        assert_eq!((&*strings.arguments, strings.count), (&b"\0"[..], 1));
        assert_eq!(strings.lengths, [1, 4]);
    }

    #[test]
    fn bad_and_oversized_strings_are_refused() {
        assert_eq!(Arguments::new(b"a\0", 2).err(), Some(Errno::EINVAL));
        assert_eq!(Arguments::new(b"a", 1).err(), Some(Errno::EINVAL));
        let long = [&[b'a'; MAX_STRING][..], b"\0"].concat();
        assert_eq!(Arguments::new(&long, 1).err(), Some(Errno::E2BIG));
        let longest = Arguments::new(&long[1..], 1).unwrap();
        assert_eq!(longest.check_size(2, 8 << 20), Ok(()));
        assert_eq!(longest.check_size(2, 4 * MAX_STRING as u64), Err(Errno::E2BIG));
    }
}
