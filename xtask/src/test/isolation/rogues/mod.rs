//! The table of misbehaviours. Each has a case that shows it contained, and names the guard that
//! contains it. `isolation/unguarded` runs the same case without that guard, and wants it to fail.

mod capabilities;
mod frames;
mod gates;
mod hangs;
mod mappings;
mod native;
mod neighbours;
mod replies;
mod seal;
mod tokens;

use anyhow::{Result, anyhow, bail, ensure};
use tessera_guards::Guard;

pub use self::gates::IC1_CASES;
use super::guest::{Guest, SILENCE};
use super::{CLASSES, Case};
use crate::options::Options;
use crate::system::Class;
use crate::test::job::{Job, verdict};
use crate::test::matrix::Target;

pub struct Rogue {
    pub case: Case,
    pub guard: Guard,
    /// What the case's failure, or the console, must say once the guard is off.
    pub harm: &'static str,
    /// A guard that would contain it too, and so is switched off as well.
    pub second_line: Option<Guard>,
    /// The classes at which a service can try it.
    pub classes: &'static [Class],
    /// The class at which it runs without its guard, if that is not the last of those.
    pub unguarded_at: Option<Class>,
    pub applies: fn(&Target) -> bool,
    /// For a case that needs a machine of its own: what is special about that.
    pub equip: Option<fn(&mut Options)>,
}

/// A table of [`Rogue`]s. A row is `CASE: GUARD, HARM`, and then any other fields as `, FIELD = VALUE`.
macro_rules! rogues {
    ($($case:ident: $guard:ident, $harm:expr $(, $field:ident = $value:expr)*;)*) => {{
        use $crate::test::isolation::rogues::Rogue;
        &[$(Rogue {
            case: (stringify!($case), $case),
            guard: tessera_guards::Guard::$guard,
            harm: $harm,
            $($field: $value,)*
            ..Rogue::USUAL
        }),*]
    }};
}
pub(super) use rogues;

const TABLES: &[&[Rogue]] = &[
    super::memory::ROGUES,
    mappings::ROGUES,
    capabilities::ROGUES,
    super::leases::ROGUES,
    super::calls::ROGUES,
    frames::ROGUES,
    tokens::ROGUES,
    replies::ROGUES,
    neighbours::ROGUES,
    hangs::ROGUES,
    gates::ROGUES,
    seal::ROGUES,
];

/// The guards that the bare `cargo xtask test` switches off: one of the hardware's, the core's and the shim's.
pub const SAMPLE: &[Guard] = &[Guard::UserHalf, Guard::LeaseCount, Guard::ReplyCounts];

/// The harm when a call succeeds that should have been refused.
pub const OBEYED: &str = "gave Ok(";

/// Those that apply to `target`.
pub fn all(target: &Target) -> impl Iterator<Item = &'static Rogue> {
    TABLES.iter().copied().flatten().filter(|rogue| (rogue.applies)(target))
}

impl Rogue {
    /// What a row leaves unsaid.
    pub const USUAL: Self = Self {
        case: ("", |_| bail!("a row names its case")),
        guard: Guard::Shield,
        harm: "",
        second_line: None,
        classes: &CLASSES,
        unguarded_at: None,
        applies: |_| true,
        equip: None,
    };

    fn boot(&self, target: &Target, class: Class) -> Result<Guest> {
        Guest::boot(target, class, self.equip.unwrap_or(|_| {}))
    }

    /// It gets a boot of its own, since it may wreck the machine.
    fn fails_unguarded(&self, target: &Target) -> Result<()> {
        let class = self.unguarded_at.unwrap_or(self.classes[self.classes.len() - 1]);
        let guards = self.second_line.into_iter().chain([self.guard]);
        let mut guest =
            self.boot(&guards.fold(target.clone(), |it, guard| it.without_guard(guard)), class)?;
        let name = self.guard.name();
        let warning = format!("tessera: UNSAFE: the guard {name} is off");
        ensure!(guest.has_said(&warning), "the kernel does not say `{warning}`");
        if self.harm.starts_with(SILENCE) {
            guest.lose_patience();
        }
        let Err(error) = self.case.1(&mut guest).and_then(|()| guest.finish_case(false)) else {
            bail!(guest.explain(anyhow!("it passes at {class} without the guard {name}")));
        };
        if format!("{error:#}").contains(self.harm) || guest.has_said(self.harm) {
            return Ok(());
        }
        Err(guest.explain(error.context(format!("it fails, but not with `{}`", self.harm))))
    }
}

/// A job that gives each of `rogues` to `run`.
fn job(
    group: String,
    target: &Target,
    rogues: impl Iterator<Item = &'static Rogue>,
    run: impl Fn(&Rogue, &Target) -> Result<()> + Sync + 'static,
) -> Job {
    let (rogues, own): (Vec<_>, _) = (rogues.collect(), target.clone());
    let names = rogues.iter().map(|rogue| rogue.case.0.to_owned()).collect();
    Job::new(group, Some(target), names, move |chosen: &[String]| {
        let chosen = rogues.iter().filter(|rogue| chosen.iter().any(|it| it == rogue.case.0));
        Ok(chosen.map(|rogue| verdict(run(rogue, &own))).collect())
    })
}

/// Those that need a machine of their own.
pub fn plan_alone(target: &Target, class: Class) -> Job {
    let rogues = all(target).filter(|it| it.equip.is_some() && it.classes.contains(&class));
    job(format!("isolation/{class}/alone"), target, rogues, move |rogue, target| {
        let mut guest = rogue.boot(target, class)?;
        let outcome = rogue.case.1(&mut guest).and_then(|()| guest.finish_case(true));
        outcome.map_err(|error| guest.explain(error))
    })
}

/// Each guard has a job of its own, so that the workers can share them out.
pub fn plan_unguarded(target: &Target, guard: Guard) -> Job {
    let rogues = all(target).filter(|rogue| rogue.guard == guard);
    job(format!("isolation/unguarded/{}", guard.name()), target, rogues, Rogue::fails_unguarded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_guard_has_a_rogue() {
        let has_one =
            |guard: &&Guard| TABLES.iter().copied().flatten().any(|rogue| rogue.guard == **guard);
        // That one's never gets as far as a boot, and so has a module of its own.
        assert!(Guard::ALL.iter().filter(|guard| !has_one(guard)).eq(&[Guard::Scanner]));
    }
}
