//! Finds the symbols to turn on so that another can be set, or what stands in its way.

use std::collections::BTreeSet;

use super::{Definition, Expression, Kconfig, Values};

/// These would let in drivers that cannot work.
const NEVER: [&str; 2] = ["COMPILE_TEST", "MODULES"];

type Outcome = Result<BTreeSet<String>, Obstacle>;

struct Obstacle {
    /// The symbols that lead to it, the nearest first.
    through: Vec<String>,
    /// None if the nearest is one that nothing but a `select` turns on.
    condition: Option<Expression>,
}

struct Search<'a> {
    kconfig: &'a Kconfig,
    values: &'a Values,
    asked: &'a Values,
    /// The symbols being tried, which must not be needed for their own sake.
    path: Vec<&'a str>,
}

impl Kconfig {
    /// The symbols to turn on, beyond `values`, before `symbol` can be set. None of them is one that
    /// `asked` turns off. The error is a sentence about `symbol`.
    pub fn needs(
        &self,
        symbol: &str,
        values: &Values,
        asked: &Values,
    ) -> Result<BTreeSet<String>, String> {
        let mut search = Search { kconfig: self, values, asked, path: Vec::new() };
        match search.symbol(symbol) {
            Ok(mut needed) => {
                needed.remove(symbol);
                Ok(needed)
            }
            Err(Obstacle { through, condition: Some(condition) }) => {
                let why = match &condition {
                    Expression::Word(word) if word == "MMU" => {
                        "; Linux has no MMU in a container, so this driver cannot run there"
                    }
                    Expression::Word(word) if asked.get(word).is_some_and(|it| it == "n") => {
                        ", which is set to n"
                    }
                    Expression::Word(_) | Expression::Any(_) => ", which a container cannot have",
                    _ => ", which does not hold",
                };
                let chain: Vec<_> =
                    through.into_iter().rev().chain([condition.to_string()]).collect();
                Err(format!(
                    "{} depends on {}{why}",
                    chain[0],
                    chain[1..].join(", which depends on ")
                ))
            }
            Err(_) => Err(match &self.selectors(symbol, None)[..] {
                [] => format!("{symbol} is the architecture's to set"),
                all => format!(
                    "{symbol} cannot be set by itself; name a symbol that selects it, such as {}",
                    all[..all.len().min(3)].join(", ")
                ),
            }),
        }
    }
}

impl<'a> Search<'a> {
    fn symbol(&mut self, name: &'a str) -> Outcome {
        self.path.push(name);
        let ways = self.kconfig.definitions(name).iter().map(|it| self.definition(name, it));
        let outcome = cheapest(ways.collect());
        self.path.pop();
        outcome.map_err(|mut obstacle| {
            obstacle.through.push(name.to_owned());
            obstacle
        })
    }

    fn definition(&mut self, name: &str, definition: &'a Definition) -> Outcome {
        let mut needed = self.all(&definition.depends)?;
        needed.extend(match &definition.prompt {
            Some(conditions) => &self.all(conditions)? | &BTreeSet::from([name.to_owned()]),
            None => {
                let ways = definition.defaults.iter().map(|default| self.expression(default));
                cheapest(ways.filter(Result::is_ok).collect())?
            }
        });
        Ok(needed)
    }

    fn all(&mut self, parts: &'a [Expression]) -> Outcome {
        parts.iter().try_fold(BTreeSet::new(), |needed, part| Ok(&needed | &self.expression(part)?))
    }

    fn expression(&mut self, expression: &'a Expression) -> Outcome {
        let obstacle = || Obstacle { through: Vec::new(), condition: Some(expression.clone()) };
        match expression {
            _ if expression.holds(self.values) => Ok(BTreeSet::new()),
            Expression::All(parts) => self.all(parts),
            Expression::Any(parts) => {
                cheapest(parts.iter().map(|part| self.expression(part)).collect())
                    .map_err(|_| obstacle())
            }
            Expression::Word(name) if self.may_try(name) => {
                self.symbol(name).map_err(|it| if it.condition.is_some() { it } else { obstacle() })
            }
            _ => Err(obstacle()),
        }
    }

    fn may_try(&self, name: &str) -> bool {
        let refused = self.asked.get(name).is_some_and(|value| value == "n");
        !(refused || NEVER.contains(&name) || self.path.contains(&name))
    }
}

/// The way that turns on the fewest symbols, or else the first obstacle.
fn cheapest(ways: Vec<Outcome>) -> Outcome {
    let cost = |way: &Outcome| way.as_ref().map_or(usize::MAX, BTreeSet::len);
    ways.into_iter()
        .min_by_key(cost)
        .unwrap_or(Err(Obstacle { through: Vec::new(), condition: None }))
}
