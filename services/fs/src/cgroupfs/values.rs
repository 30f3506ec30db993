//! The syntax of what is written to a control group's files.

use core::fmt;
use core::num::IntErrorKind;

use tessera_interfaces::Result;
use tessera_interfaces::control_groups::{Controllers, UNLIMITED};
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::PAGE_SIZE;

pub const MICROSECOND: u64 = 1000;
pub const CONTROLLERS: [(&str, Controllers); 3] =
    [("cpu", Controllers::CPU), ("memory", Controllers::MEMORY), ("pids", Controllers::PIDS)];

/// A limit, and the unit that it is shown in.
pub struct Limit(pub u64, pub u64);

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == UNLIMITED { f.write_str("max") } else { write!(f, "{}", self.0 / self.1) }
    }
}

/// Splits off the digits that a text starts with, which are written as in C. Returns their radix too.
fn digits(text: &str) -> (&str, u32, &str) {
    let (text, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', next, ..] if next.is_ascii_hexdigit() => (&text[2..], 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    let (digits, rest) =
        text.split_at(text.find(|it: char| !it.is_digit(radix)).unwrap_or(text.len()));
    (digits, radix, rest)
}

pub fn integer(text: &str) -> Result<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix, "") = digits(unsigned) else { return Err(Errno::EINVAL) };
    match i64::from_str_radix(digits, radix) {
        Ok(value) => Ok(if text.starts_with('-') { -value } else { value }),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err(Errno::ERANGE),
        Err(_) => Err(Errno::EINVAL),
    }
}

/// `pids.max`.
pub fn task_limit(text: &str) -> Result<u64> {
    if text == "max" { Ok(UNLIMITED) } else { integer(text)?.try_into().or(Err(Errno::EINVAL)) }
}

/// `memory.max`: whole pages, in bytes. Linux takes no digits for 0, and anything vast for no limit.
pub fn memory_limit(text: &str) -> Result<u64> {
    const PAGE: u64 = PAGE_SIZE as u64;
    let (digits, radix, suffix) = digits(text);
    let unit =
        ["", "k", "m", "g", "t", "p", "e"].iter().position(|it| it.eq_ignore_ascii_case(suffix));
    let Some(unit) = unit else { return (text == "max").then_some(UNLIMITED).ok_or(Errno::EINVAL) };
    let count =
        if digits.is_empty() { 0 } else { u64::from_str_radix(digits, radix).unwrap_or(UNLIMITED) };
    let pages = count.saturating_mul(1 << (10 * unit)) / PAGE;
    Ok(if pages >= i64::MAX as u64 / PAGE { UNLIMITED } else { pages * PAGE })
}

/// `cpu.max`: the quota and perhaps the period, in nanoseconds. Linux ignores whatever follows a number.
pub fn bandwidth(text: &str) -> Result<(u64, Option<u64>)> {
    let nanos = |word: &str| {
        let digits =
            word.split(|it: char| !it.is_ascii_digit()).next().filter(|it| !it.is_empty())?;
        Some(digits.parse().unwrap_or(u64::MAX).saturating_mul(MICROSECOND).min(UNLIMITED - 1))
    };
    let mut words = text.split_ascii_whitespace();
    let quota =
        words.next().and_then(|word| if word == "max" { Some(UNLIMITED) } else { nanos(word) });
    Ok((quota.ok_or(Errno::EINVAL)?, words.next().and_then(nanos)))
}

/// `cgroup.subtree_control`: the controllers to enable, and those to disable. The last word on each counts.
pub fn changes(text: &str) -> Result<(Controllers, Controllers)> {
    let (mut on, mut off) = (Controllers::empty(), Controllers::empty());
    for word in text.split(' ').filter(|word| !word.is_empty()) {
        let name = word.strip_prefix(['+', '-']);
        let &(_, controller) =
            CONTROLLERS.iter().find(|it| Some(it.0) == name).ok_or(Errno::EINVAL)?;
        on.set(controller, word.starts_with('+'));
        off.set(controller, word.starts_with('-'));
    }
    Ok((on, off))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_too_large_neither_wrap_nor_become_limits() {
        assert_eq!(memory_limit("99999999999999999999999E"), Ok(UNLIMITED));
        assert_eq!(task_limit("18446744073709551615"), Err(Errno::ERANGE));
        assert_eq!(bandwidth("18446744073709551615"), Ok((UNLIMITED - 1, None)));
    }

    #[test]
    fn text_that_is_not_ascii_is_refused() {
        for text in ["é", "0xé", "1é", "+é"] {
            assert!(
                memory_limit(text).is_err() && integer(text).is_err() && changes(text).is_err()
            );
        }
    }
}
