//! `#!` lines, by Linux's rules.

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::names::until_nul;

/// Linux looks at this much of a file.
const WINDOW: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Line<'a> {
    pub interpreter: &'a [u8],
    /// All that follows the interpreter, as one argument.
    pub argument: Option<&'a [u8]>,
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
}

/// `None` if the file that starts with `head` is no script.
pub fn parse(head: &[u8]) -> Result<Option<Line<'_>>> {
    let Some(window) = head[..head.len().min(WINDOW)].strip_prefix(b"#!") else { return Ok(None) };
    let text = until_nul(window);
    let line = match text.iter().position(|&byte| byte == b'\n') {
        Some(end) => &text[..end],
        None if text.len() < WINDOW - 2 => text,
        // An argument may be cut short, but a cut path would name some other program.
        None if skip_blanks(text).iter().any(is_blank) => &text[..text.len() - 1],
        None => return Err(Errno::ENOEXEC),
    };
    let line = skip_blanks(line);
    let line = &line[..line.len() - line.iter().rev().take_while(|byte| is_blank(byte)).count()];
    if line.is_empty() {
        return Err(Errno::ENOEXEC);
    }
    let (interpreter, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    Ok(Some(Line { interpreter, argument: (!rest.is_empty()).then(|| skip_blanks(rest)) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line<'a>(interpreter: &'a [u8], argument: Option<&'a [u8]>) -> Result<Option<Line<'a>>> {
        Ok(Some(Line { interpreter, argument }))
    }

    #[test]
    fn everything_after_the_interpreter_is_one_argument() {
        assert_eq!(parse(b"#! /bin/sh \t-e  -x \nrest"), line(b"/bin/sh", Some(b"-e  -x")));
        assert_eq!(parse(b"#!/bin/sh"), line(b"/bin/sh", None));
        assert_eq!(parse(b"#!/bin/sh\r\n"), line(b"/bin/sh\r", None));
        assert_eq!(parse(b"#!  \n"), Err(Errno::ENOEXEC));
        assert_eq!(parse(b"# !/bin/sh\n"), Ok(None));
    }

    #[test]
    fn a_long_line_may_lose_part_of_its_argument_but_not_of_its_path() {
        let long = [b'a'; 300];
        assert_eq!(parse(&[b"#!/", &long[..]].concat()), Err(Errno::ENOEXEC));
        assert_eq!(parse(&[b"#!/sh ", &long[..]].concat()), line(b"/sh", Some(&long[..249])));
    }
}
