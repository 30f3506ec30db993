//! Kconfig's expressions. Without modules, every one is true or false.

use std::collections::BTreeMap;
use std::fmt;

/// The symbols of a `.config` that have values, without `CONFIG_`.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    /// A symbol, a constant or a macro.
    Word(String),
    Compare(String, String, String),
    Not(Box<Expression>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
}

/// Splits a line into words and operators, up to its comment.
pub fn tokens(line: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), line.trim_start());
    while let Some(first) = rest.bytes().next().filter(|&first| first != b'#') {
        let is_operator = |byte: u8| b"()!=<>&|".contains(&byte);
        let len = if ["&&", "||", "!=", "<=", ">="].iter().any(|it| rest.starts_with(it)) {
            2
        } else if is_operator(first) {
            1
        } else {
            // Strings and macros are one word, whatever they hold.
            let (mut quote, mut depth, mut before) = (None, 0, 0);
            let end = rest.bytes().position(|byte| {
                match (quote, byte) {
                    (Some(open), _) if byte == open && before != b'\\' => quote = None,
                    (Some(_), _) => {}
                    (_, b'(') if depth > 0 || before == b'$' => depth += 1,
                    (_, b')') if depth > 0 => depth -= 1,
                    _ if depth > 0 => {}
                    (_, b'"' | b'\'') => quote = Some(byte),
                    _ => return is_operator(byte) || byte.is_ascii_whitespace(),
                }
                before = byte;
                false
            });
            end.unwrap_or(rest.len())
        };
        tokens.push(&rest[..len]);
        rest = rest[len..].trim_start();
    }
    tokens
}

impl Expression {
    /// No tokens are true.
    pub fn parse(mut tokens: &[&str]) -> Self {
        if tokens.is_empty() { Self::All(Vec::new()) } else { Self::any(&mut tokens) }
    }

    fn any(tokens: &mut &[&str]) -> Self {
        Self::chain(tokens, "||", Self::Any, |tokens| {
            Self::chain(tokens, "&&", Self::All, Self::term)
        })
    }

    fn chain(
        tokens: &mut &[&str],
        operator: &str,
        join: fn(Vec<Self>) -> Self,
        part: fn(&mut &[&str]) -> Self,
    ) -> Self {
        let mut parts = vec![part(tokens)];
        while tokens.first() == Some(&operator) {
            tokens.split_off_first();
            parts.push(part(tokens));
        }
        if parts.len() == 1 { parts.remove(0) } else { join(parts) }
    }

    fn term(tokens: &mut &[&str]) -> Self {
        let first = tokens.split_off_first().copied().unwrap_or("n");
        match (first, *tokens) {
            ("!", _) => Self::Not(Box::new(Self::term(tokens))),
            ("(", _) => {
                let inner = Self::any(tokens);
                tokens.split_off_first();
                inner
            }
            (_, &[operator @ ("=" | "!=" | "<" | "<=" | ">" | ">="), second, ref rest @ ..]) => {
                *tokens = rest;
                match (operator, second) {
                    ("=", "y") | ("!=", "n") => Self::Word(first.into()),
                    _ => Self::Compare(first.into(), operator.into(), second.into()),
                }
            }
            _ => Self::Word(first.into()),
        }
    }

    /// A macro tests the compiler, and is taken to pass; Kconfig itself has the last word.
    pub fn holds(&self, values: &Values) -> bool {
        let value = |word: &str| match values.get(word) {
            Some(value) => value.trim_matches('"').to_owned(),
            None if word.starts_with('$') => "y".to_owned(),
            None if word.starts_with(|c: char| c.is_ascii_uppercase()) => "n".to_owned(),
            None => word.trim_matches('"').to_owned(),
        };
        match self {
            Self::Word(word) => value(word) == "y",
            Self::Compare(left, operator, right) => {
                let (left, right) = (value(left), value(right));
                let order = match (left.parse::<i64>(), right.parse::<i64>()) {
                    (Ok(left), Ok(right)) => left.cmp(&right),
                    _ => left.cmp(&right),
                };
                match &**operator {
                    "!=" => order.is_ne(),
                    _ => operator.contains(['<', '=', '>'][(order as i8 + 1) as usize]),
                }
            }
            Self::Not(inner) => !inner.holds(values),
            Self::All(parts) => parts.iter().all(|part| part.holds(values)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(values)),
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let inner = |part: &Self| match part {
            Self::Word(_) | Self::Not(_) => part.to_string(),
            _ => format!("({part})"),
        };
        let joined = |parts: &[Self], by| parts.iter().map(inner).collect::<Vec<_>>().join(by);
        f.write_str(&match self {
            Self::Word(word) => word.clone(),
            Self::Compare(left, operator, right) => format!("{left}{operator}{right}"),
            Self::Not(part) => format!("!{}", inner(part)),
            Self::All(parts) => joined(parts, " && "),
            Self::Any(parts) => joined(parts, " || "),
        })
    }
}
