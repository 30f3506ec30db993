//! Reads as much of Linux's Kconfig files as it takes to say what a symbol needs. The values
//! themselves always come from Linux's own `conf`.

mod expression;
#[cfg(test)]
mod fuzz;
mod needs;

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::expression::Expression;
pub use self::expression::Values;

#[derive(Default)]
pub struct Kconfig {
    /// A symbol may be defined in several places.
    symbols: HashMap<String, Vec<Definition>>,
}

#[derive(Default)]
struct Definition {
    /// Its own conditions, and those of the blocks around it.
    depends: Vec<Expression>,
    /// The further conditions of its prompt, without which it cannot be set.
    prompt: Option<Vec<Expression>>,
    /// Each value with its condition, as one expression.
    defaults: Vec<Expression>,
    selects: Vec<(String, Expression)>,
    is_text: bool,
}

/// An `if`, a menu or a choice.
#[derive(Default)]
struct Block {
    depends: Vec<Expression>,
    visible: Vec<Expression>,
}

/// What attributes belong to.
enum Entry {
    Symbol(String),
    Block,
    Other,
}

/// The symbols that a `.config` or a part of one sets, to `n` too.
pub fn values(config: &str) -> Values {
    let setting = |line: &str| {
        let off = || Some((line.strip_prefix("# CONFIG_")?.strip_suffix(" is not set")?, "n"));
        let (name, value) = off().or_else(|| line.strip_prefix("CONFIG_")?.split_once('='))?;
        Some((name.to_owned(), value.to_owned()))
    };
    config.lines().filter_map(setting).collect()
}

impl Kconfig {
    /// Reads the tree at `top`.
    pub fn read(top: &Path) -> Result<Self> {
        let mut kconfig = Self::default();
        kconfig.file(top, &[], "Kconfig", &mut Vec::new())?;
        Ok(kconfig)
    }

    /// `outer` are the files that have led to this one.
    fn file(
        &mut self,
        top: &Path,
        outer: &[&str],
        name: &str,
        blocks: &mut Vec<Block>,
    ) -> Result<()> {
        ensure!(!outer.contains(&name), "Linux's {name} sources itself");
        let text =
            fs::read(top.join(name)).with_context(|| format!("cannot read Linux's {name}"))?;
        let text = String::from_utf8_lossy(&text);
        let (mut lines, mut entry) = (text.lines().peekable(), Entry::Other);
        while let Some(line) = lines.next() {
            let mut line = line.to_owned();
            while line.ends_with('\\') {
                line.pop();
                line += lines.next().unwrap_or_default();
            }
            match &expression::tokens(&line)[..] {
                ["help"] => {
                    // It ends at the first line that is indented less than its own first.
                    while lines.next_if(|line| line.trim().is_empty()).is_some() {}
                    let depth = lines.peek().map_or(0, |line| indentation(line)).max(1);
                    while lines
                        .next_if(|it| indentation(it) >= depth || it.trim().is_empty())
                        .is_some()
                    {}
                }
                ["source", path] => {
                    let path = path.trim_matches('"').replace("$(SRCARCH)", "tessera");
                    self.file(top, &[outer, &[name]].concat(), &path, blocks)?;
                }
                ["config" | "menuconfig", name] => {
                    let depends = blocks.iter().flat_map(|block| &block.depends).cloned().collect();
                    let definitions = self.symbols.entry(name.to_string()).or_default();
                    definitions.push(Definition { depends, ..Definition::default() });
                    entry = Entry::Symbol(name.to_string());
                }
                ["if", condition @ ..] => {
                    blocks.push(Block {
                        depends: vec![Expression::parse(condition)],
                        visible: Vec::new(),
                    });
                }
                ["menu" | "choice", ..] => {
                    blocks.push(Block::default());
                    entry = Entry::Block;
                }
                ["endif" | "endmenu" | "endchoice"] => drop(blocks.pop()),
                ["comment", ..] => entry = Entry::Other,
                attribute => match (&entry, blocks.last_mut(), attribute) {
                    (Entry::Symbol(name), ..) => {
                        let definition = self.symbols.get_mut(name).and_then(|all| all.last_mut());
                        definition.expect("it was added with its name").add(attribute, blocks);
                    }
                    (Entry::Block, Some(block), ["depends", "on", condition @ ..]) => {
                        block.depends.push(Expression::parse(condition));
                    }
                    (
                        Entry::Block,
                        Some(block),
                        ["visible", "if", it @ ..] | ["prompt", _, "if", it @ ..],
                    ) => {
                        block.visible.push(Expression::parse(it));
                    }
                    _ => {}
                },
            }
        }
        Ok(())
    }

    pub fn has(&self, symbol: &str) -> bool {
        self.symbols.contains_key(symbol)
    }

    /// Whether the symbol's value is a string.
    pub fn is_text(&self, symbol: &str) -> bool {
        self.definitions(symbol).iter().any(|definition| definition.is_text)
    }

    fn definitions(&self, symbol: &str) -> &[Definition] {
        self.symbols.get(symbol).map_or(&[], Vec::as_slice)
    }

    /// The symbols that select `symbol`. With `values`, only those that do so now.
    pub fn selectors(&self, symbol: &str, values: Option<&Values>) -> Vec<&str> {
        let selects = |name: &str, (target, condition): &(String, Expression)| {
            let now =
                |values| Expression::Word(name.into()).holds(values) && condition.holds(values);
            target == symbol && values.is_none_or(now)
        };
        let mut names: Vec<_> = (self.symbols.iter())
            .filter(|(name, all)| all.iter().flat_map(|it| &it.selects).any(|it| selects(name, it)))
            .map(|(name, _)| name.as_str())
            .collect();
        names.sort();
        names
    }

    /// What the unknown `wrong` may stand for: a misspelt symbol, or a part of one, as a module's
    /// name often is.
    pub fn nearest(&self, wrong: &str) -> Vec<&str> {
        let wrong = wrong.to_uppercase();
        let settable =
            self.symbols.iter().filter(|(_, all)| all.iter().any(|it| it.prompt.is_some()));
        let (reach, ending) = (wrong.len().div_ceil(5), format!("_{wrong}"));
        let rank = |name: &str| match name.ends_with(&ending) {
            true => Some(1),
            false if name.len().abs_diff(wrong.len()) > reach => None,
            false => Some(strsim::damerau_levenshtein(&wrong, name))
                .filter(|&it| it <= reach)
                .map(|it| it * 2),
        };
        let mut names: Vec<_> =
            settable.filter_map(|(name, _)| Some((rank(name)?, &**name))).collect();
        names.sort_by_key(|&(rank, name)| (rank, name.len(), name));
        let best = names.first().map(|&(rank, _)| rank);
        names.into_iter().filter(|&(rank, _)| Some(rank) == best).map(|(_, name)| name).collect()
    }
}

impl Definition {
    fn add(&mut self, attribute: &[&str], blocks: &[Block]) {
        let mut parts = attribute.splitn(2, |&token| token == "if");
        let (words, condition) =
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let condition = Expression::parse(condition);
        self.is_text |= words.first() == Some(&"string");
        match words {
            ["depends", "on", rest @ ..] => self.depends.push(Expression::parse(rest)),
            ["bool" | "tristate" | "int" | "hex" | "string" | "prompt", _] => {
                let visible = blocks.iter().flat_map(|block| &block.visible).cloned();
                self.prompt = Some(visible.chain([condition]).collect());
            }
            ["default" | "def_bool" | "def_tristate", value @ ..] => {
                self.defaults.push(Expression::All(vec![Expression::parse(value), condition]));
            }
            ["select", target] => self.selects.push((target.to_string(), condition)),
            _ => {}
        }
    }
}

/// In columns, with tab stops at every eighth.
fn indentation(line: &str) -> usize {
    let blanks = line.bytes().take_while(|byte| matches!(byte, b' ' | b'\t'));
    blanks.fold(0, |column, byte| if byte == b'\t' { column / 8 * 8 + 8 } else { column + 1 })
}
