//! The line discipline alone: keys in, and what the screen and a reader get.

use linux_raw_sys::general::*;

use super::*;

fn with(change: impl FnOnce(&mut Termios)) -> Discipline {
    let (mut discipline, mut termios) = (Discipline::new().unwrap(), Termios::default());
    change(&mut termios);
    discipline.set_termios(termios);
    discipline
}

fn screen(discipline: &mut Discipline) -> String {
    let shown = discipline.output.peek().to_vec();
    discipline.output.consume(shown.len());
    String::from_utf8(shown).unwrap()
}

fn typed(discipline: &mut Discipline, keys: &str) -> String {
    assert_eq!(discipline.receive(keys.as_bytes(), drop), keys.len());
    screen(discipline)
}

fn reads(discipline: &mut Discipline) -> Vec<String> {
    let next = || {
        let read = String::from_utf8(discipline.peek()?.to_vec()).unwrap();
        discipline.consume(read.len());
        Some(read)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_read_gets_one_edited_line_or_an_end_of_file() {
    let mut d = with(|t| t.input |= IUTF8);
    typed(&mut d, "junk\x15one twö\x7f\x7f, \x17\x16\x03\rab\x04\x04rest");
    assert_eq!(reads(&mut d), ["one \x03\n", "ab", ""]);
    d.set_termios(Termios { local: 0, ..Termios::default() });
    assert_eq!(reads(&mut d), ["rest"]);
}

#[test]
fn erasing_backs_over_what_was_echoed() {
    let mut d = with(|_| {});
    d.write(b"$ ");
    assert_eq!(typed(&mut d, "\x01\t"), "$ ^A\t");
    assert_eq!(typed(&mut d, "\x7f"), "\x08".repeat(4));
    assert_eq!(typed(&mut d, "\x7f\x7f"), "\x08 \x08".repeat(2));
    assert_eq!(typed(&mut with(|t| t.local |= ECHOPRT), "ab\x7fc\x12"), "ab\\b/c^R\r\nac");
    assert_eq!(typed(&mut with(|t| t.local &= !ECHOKE), "a\x15"), "a^U\r\n");
}

#[test]
fn a_signal_key_discards_input_and_resumes_output() {
    let (mut d, mut signals) = (with(|_| {}), Vec::new());
    assert_eq!((typed(&mut d, "\x13line\r"), d.write(b"x")), (String::new(), 0));
    d.receive(b"\x03", |signal| signals.push(signal));
    assert_eq!((screen(&mut d), signals, d.unread()), ("^C".into(), vec![SIGINT], 0));
}

#[test]
fn an_overlong_line_can_still_be_ended() {
    let mut d = with(|t| t.local &= !ECHO);
    typed(&mut d, &("x".repeat(5000) + "\n"));
    assert_eq!(reads(&mut d), ["x".repeat(4095) + "\n"]);
}

#[test]
fn output_is_mapped_by_column() {
    let mut d = with(|t| t.output |= XTABS | ONOCR);
    assert_eq!(d.write(b"\rabc\td\n"), 7);
    assert_eq!(screen(&mut d), "abc     d\r\n");
}
