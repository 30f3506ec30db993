//! Damage to text, a word or a line at a time.

use crate::Mutator;

/// Separators and quotes; characters that are wide, invisible or change length with their case; and
/// numbers that are spelt oddly or are too large for any type.
const ODDITIES: &str = "\0~\t~\n~\r\n~ ~,~=~:~/~.~..~-~+~\"~'~\\~(~)~[~]~#~%~é~İ~\u{a0}~\u{feff}~𝄞~\
                        -1~0x10~007~1e999~18446744073709551616";

/// Runs of letters and digits, and each other character alone.
fn words(text: &str) -> Vec<String> {
    let characters: Vec<_> = text.chars().collect();
    let is_plain = |c: &char| c.is_alphanumeric() || *c == '_';
    characters.chunk_by(|a, b| is_plain(a) && is_plain(b)).map(String::from_iter).collect()
}

impl Mutator {
    /// One of `samples` with some words or lines dropped, repeated, or taken from the others.
    pub fn text(&mut self, samples: &[&str]) -> String {
        let mut text = (*self.pick(samples)).to_owned();
        for _ in 0..self.changes() {
            let split: fn(&str) -> Vec<String> = match self.one_in(3) {
                true => |text| text.split_inclusive(['\n', ',']).map(str::to_owned).collect(),
                false => words,
            };
            let (mut parts, others) = (split(&text), split(self.pick::<&str>(samples)));
            let at = self.usize(..=parts.len());
            let old = parts.get(at).cloned().unwrap_or_default();
            let new = match self.u8(..8) {
                0 => String::new(),
                1 => old.repeat(*self.pick(&[2, 3, 300])),
                2 => self.number(64).to_string(),
                3 => self.pick(&Vec::from_iter(ODDITIES.split('~'))).to_string(),
                _ => self.choice(others).unwrap_or_default(),
            };
            let end = parts.len().min(at + self.usize(..2));
            parts.splice(at..end, [new]);
            text = parts.concat();
        }
        text.as_bytes().clone_into(&mut self.last);
        text
    }

    /// As [`text`](Self::text), for a reader that may be given bytes that are not UTF-8.
    pub fn rough_text(&mut self, samples: &[&str]) -> Vec<u8> {
        let text = self.text(samples).into_bytes();
        if self.one_in(8) { self.bytes(&text) } else { text }
    }
}
