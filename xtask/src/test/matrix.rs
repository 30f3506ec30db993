//! The machines and systems that tests run on, and how the command line changes them.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tessera_guards::Guard;

use super::roster::Tier;
use crate::board::Board;
use crate::options::{Adapter, Controller, Kernel, Network, Options, Placement, SystemOptions};
use crate::system::Layout;

const SYSTEMS: [&str; 2] = ["phone", "strict"];
/// With [`SYSTEMS`], these put each of proc, mem and fs on both sides of the others, and give fs
/// and mem each kind of company at each class.
const PLACEMENTS: [&str; 8] = [
    "strict --place proc=ic1",
    "strict --place mem=ic1",
    "strict --place fs=ic1",
    "strict --features coalesce-fs-mm",
    "strict --features coalesce-fs-mm,shared-page-cache",
    "phone --without shared-page-cache",
    "phone --without coalesce-fs-mm,shared-page-cache",
    "phone --without kernel-paging",
];
const MORE_PLACEMENTS: [&str; 4] = [
    "phone --place proc=ic2",
    "strict --place mem=ic1 --place fs=ic1",
    "strict --place tty=ic1",
    "strict --without kernel-paging",
];
/// Far more than any boot needs, even on a busy host.
pub const TIME_LIMIT: Duration = Duration::from_secs(240);

/// What the user has asked for.
#[derive(Clone, Debug, Default, Parser)]
#[command(next_help_heading = "Matrix")]
pub struct Choice {
    /// Only this board
    #[arg(long, value_enum)]
    board: Option<Board>,
    /// This system, in place of the usual ones
    #[arg(long, value_name = "NAME|FILE")]
    system: Option<String>,
    /// Cargo features, on top of the system file's
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    features: Vec<String>,
    /// Features to leave out
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    without: Vec<String>,
    /// Leave out all of the system file's features
    #[arg(long)]
    no_default_features: bool,
    /// Move a service, with whatever is coalesced with it
    #[arg(long, value_name = "SERVICE=ic1|ic2", value_delimiter = ',')]
    place: Vec<Placement>,
    /// Cores [default: 4]
    #[arg(long, value_name = "N")]
    smp: Option<usize>,
    /// Only virt, with this version of the interrupt controller
    #[arg(long, value_name = "2|3", value_parser = clap::value_parser!(u8).range(2..=3))]
    gic: Option<u8>,
    /// Only this kernel; `linux` checks the tests themselves
    #[arg(long, value_enum)]
    kernel: Option<Kernel>,
}

impl Choice {
    /// The value of `--system` and the options that change it, if the user gave any of them.
    fn system(&self) -> Option<Vec<String>> {
        let mut words = vec![self.system.clone().unwrap_or(SYSTEMS[0].to_owned())];
        let places = self.place.iter().map(|p| format!("{}={}", p.service, p.class)).collect();
        let lists = [("--features", &self.features), ("--without", &self.without)];
        for (option, list) in lists.into_iter().chain([("--place", &places)]) {
            if !list.is_empty() {
                words.extend([option.to_owned(), list.join(",")]);
            }
        }
        words.extend(self.no_default_features.then(|| "--no-default-features".to_owned()));
        (self.system.is_some() || words.len() > 1).then_some(words)
    }
}

/// A kernel and system on a machine. It prints as the options that select it.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub board: Board,
    /// The value of `--system`, then the options that change it. None for Linux.
    system: Option<Vec<String>>,
    smp: usize,
    gic: Option<u8>,
    controller: Option<Controller>,
    adapter: Option<Adapter>,
}

impl Target {
    /// `system` is a name, which options such as `--place` may follow.
    pub fn tessera(board: Board, system: &str) -> Self {
        Self::new(board, Some(system.split(' ').map(str::to_owned).collect()))
    }

    pub fn linux(board: Board) -> Self {
        Self::new(board, None)
    }

    /// The Linux whose results stand for every board of this one's architecture.
    pub fn oracle(&self) -> Self {
        Self::linux(if self.board == Board::Pc { Board::Pc } else { Board::Virt })
    }

    fn new(board: Board, system: Option<Vec<String>>) -> Self {
        // On several emulated x86 cores, Linux has been seen to stall for good on a missed timer.
        let smp = if system.is_none() && board == Board::Pc { 1 } else { 4 };
        Self { board, system, smp, gic: None, controller: None, adapter: None }
    }

    pub fn is_linux(&self) -> bool {
        self.system.is_none()
    }

    /// The same, with the services of the file `name` in `tests/systems` added. Linux stays as it is.
    pub fn with_overlay(&self, name: &str) -> Result<Self> {
        Ok(self.with_system(crate::system::overlay(name, &self.options()?.system)?))
    }

    /// Likewise with `tables`, which are part of a system file; see [`crate::system::extend`].
    pub fn with_services(&self, tables: &str) -> Result<Self> {
        Ok(self.with_system(crate::system::extend("test", tables, &self.options()?.system)?))
    }

    fn with_system(&self, options: SystemOptions) -> Self {
        let changed = |words: &Vec<String>| {
            options.system.into_iter().chain(words[1..].iter().cloned()).collect()
        };
        Self { system: self.system.as_ref().map(changed), ..self.clone() }
    }

    pub fn on_one_core(&self) -> Self {
        self.on_cores(1)
    }

    pub fn on_cores(&self, smp: usize) -> Self {
        Self { smp, ..self.clone() }
    }

    /// The same, with more Cargo features.
    pub fn with_features(&self, features: &str) -> Self {
        self.with_option(format!("--features={features}"))
    }

    /// The same, with `guard` switched off.
    pub fn without_guard(&self, guard: Guard) -> Self {
        self.with_option(format!("--unguard={}", guard.name()))
    }

    fn with_option(&self, option: String) -> Self {
        let mut target = self.clone();
        target.system.iter_mut().for_each(|words| words.push(option.clone()));
        target
    }

    /// The same, with its `--disk` on `controller`. The system must have a driver for that.
    pub fn with_controller(&self, controller: Controller) -> Self {
        Self { controller: Some(controller), ..self.clone() }
    }

    /// The same, with `adapter` for its link, if a case gives it one.
    pub fn with_adapter(&self, adapter: Adapter) -> Self {
        Self { adapter: Some(adapter), ..self.clone() }
    }

    /// The options that `build` also takes.
    pub fn system_arguments(&self) -> Vec<String> {
        let mut words = vec!["--board".to_owned(), self.board.to_string()];
        if let Some(system) = &self.system {
            words.push("--system".to_owned());
            words.extend_from_slice(system);
        }
        words
    }

    pub fn arguments(&self) -> Vec<String> {
        let mut words = self.system_arguments();
        words.extend(self.is_linux().then(|| "--kernel=linux".to_owned()));
        words.push(format!("--smp={}", self.smp));
        words.extend(self.gic.map(|gic| format!("--gic={gic}")));
        words
    }

    /// For [`crate::run::capture`], with a time limit and no link.
    pub fn options(&self) -> Result<Options> {
        #[derive(Parser)]
        #[command(no_binary_name = true)]
        struct Line {
            #[command(flatten)]
            options: Options,
        }
        let mut options = Line::try_parse_from(self.arguments())?.options;
        options.machine.timeout = Some(TIME_LIMIT);
        options.machine.devices.network = Some(Network::None);
        options.machine.devices.disk_controller = self.controller;
        options.machine.devices.adapter = self.adapter;
        Ok(options)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.arguments().join(" "))
    }
}

#[derive(Default)]
pub struct Matrix {
    choice: Choice,
    suite: Option<String>,
    filter: String,
    /// Whether `--suite full` was given.
    pub full: bool,
}

impl Matrix {
    /// Refuses a choice that `run` would.
    pub fn new(choice: Choice, suite: Option<&str>, filter: &str) -> Result<Self> {
        let full = suite == Some(super::FULL);
        let matrix = Self { choice, suite: suite.map(str::to_owned), filter: filter.into(), full };
        for target in matrix.on_boards(&Board::ALL) {
            let options = target.options()?;
            options.machine.check(target.board)?;
            Layout::resolve(&options.system)?;
        }
        Ok(matrix)
    }

    /// Whether the user named no suite and no test, and so gets a sample of the longer ones.
    pub fn is_bare(&self) -> bool {
        self.suite.is_none() && self.filter.is_empty()
    }

    /// Whether the user named `suite`, or some of its tests, or asked for everything.
    pub fn asks_for(&self, suite: &str) -> bool {
        self.full
            || self.suite.as_deref() == Some(suite)
            || self.filter.starts_with(&format!("{suite}/"))
    }

    /// Host tests run unless the user has said something about the guest.
    pub fn includes_host(&self) -> bool {
        let Choice { board, smp, gic, kernel, .. } = self.choice;
        (board, smp, gic, kernel) == (None, None, None, None) && self.choice.system().is_none()
    }

    /// For a suite about one system, which has no part in a run that the user has given another.
    pub fn of_system(&self, system: &str, boards: &[Board]) -> Vec<Target> {
        let mut targets = self.adjust(product(boards, &[system]));
        targets.retain(|it| it.system.as_ref().is_some_and(|words| words[0] == system));
        targets
    }

    /// Applies the user's choice to a suite's usual targets.
    pub fn adjust(&self, usual: impl IntoIterator<Item = Target>) -> Vec<Target> {
        let (choice, system) = (&self.choice, self.choice.system());
        let mut targets = Vec::new();
        for mut target in usual {
            if choice.board.is_some_and(|board| board != target.board)
                || choice.gic.is_some() && target.board != Board::Virt
                || choice.kernel == Some(Kernel::Tessera) && target.is_linux()
            {
                continue;
            }
            // A system or a kernel that is named stands for one machine on each board.
            if system.is_some() || choice.kernel == Some(Kernel::Linux) {
                let system = system.clone().filter(|_| choice.kernel != Some(Kernel::Linux));
                target = Target::new(target.board, system);
            }
            target.smp = choice.smp.unwrap_or(target.smp);
            target.gic = choice.gic.or(target.gic);
            if !targets.contains(&target) {
                targets.push(target);
            }
        }
        targets
    }

    /// The default system on `usual`, or on the board that the user chose.
    pub fn on_boards(&self, usual: &[Board]) -> Vec<Target> {
        let boards = if self.full || self.choice.board.is_some() { &Board::ALL } else { usual };
        self.adjust(boards.iter().map(|&board| Target::tessera(board, SYSTEMS[0])))
    }

    /// Both standard systems on every board.
    pub fn systems(&self) -> Vec<Target> {
        self.adjust(product(&Board::ALL, &SYSTEMS))
    }

    /// [`systems`](Self::systems), and other interrupt controllers and numbers of cores.
    pub fn machines(&self) -> Vec<Target> {
        let mut targets = product(&Board::ALL, &SYSTEMS);
        let with_gic_2 = product(&[Board::Virt], &SYSTEMS[..if self.full { 2 } else { 1 }]);
        if self.full {
            targets.extend(targets.clone().into_iter().map(|target| Target { smp: 1, ..target }));
        }
        targets.extend(with_gic_2.into_iter().map(|target| Target { gic: Some(2), ..target }));
        self.adjust(targets)
    }

    /// Linux, once for each architecture.
    pub fn oracles(&self) -> Vec<Target> {
        self.adjust([Board::Virt, Board::Pc].map(Target::linux))
    }

    /// Where a `suite` of real programs runs, and how much of it runs there.
    pub fn tiers(&self, suite: &str) -> Vec<(Target, Tier)> {
        let named = self.suite.as_deref() == Some(suite);
        let picked = self.filter.strip_prefix(&format!("{suite}/"));
        let picked = picked.or(Some(&*self.filter).filter(|filter| named && !filter.is_empty()));
        if !named && !self.full && picked.is_none() {
            let targets = self.on_boards(&[Board::Virt]).into_iter();
            return targets.map(|target| (target, Tier::Quick)).collect();
        }
        let mut targets = product(&Board::ALL, &SYSTEMS[..1]);
        targets.extend(product(&[Board::Virt, Board::Pc], &SYSTEMS[1..]));
        let tier = |target: &Target| {
            let usual = target.system.as_ref().is_none_or(|system| system[..] == SYSTEMS[..1]);
            match (picked, usual && target.board != Board::Pi4) {
                (Some(""), _) => Tier::Usual,
                (Some(_), _) => Tier::Unmet,
                (None, true) if self.full => Tier::Slow,
                (None, true) => Tier::Usual,
                (None, false) => Tier::Sample,
            }
        };
        self.adjust(targets).iter().map(|target| (target.clone(), tier(target))).collect()
    }

    pub fn placements(&self) -> Vec<Target> {
        // Each one past the first three needs a build of its own.
        let count = if self.is_bare() { 3 } else { PLACEMENTS.len() };
        let on = |board| product(&[board], &PLACEMENTS[..count]);
        self.adjust(match (self.full, self.choice.board) {
            (true, _) => product(&Board::ALL, &[&PLACEMENTS[..], &MORE_PLACEMENTS].concat()),
            (false, Some(board)) => on(board),
            (false, None) => [on(Board::Virt), on(Board::Pc)].concat(),
        })
    }
}

fn product(boards: &[Board], systems: &[&str]) -> Vec<Target> {
    let on = |&board| systems.iter().map(move |system| Target::tessera(board, system));
    boards.iter().flat_map(on).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_target(arguments: &str, full: bool) -> Vec<Target> {
        let choice = Choice::parse_from(["test"].into_iter().chain(arguments.split_whitespace()));
        let matrix = Matrix { choice, full, ..Matrix::default() };
        [matrix.oracles(), matrix.machines(), matrix.placements()].concat()
    }

    #[test]
    fn a_board_narrows_the_matrix() {
        let mut on_pc = every_target("", false);
        on_pc.retain(|target| target.board == Board::Pc);
        assert_eq!(every_target("--board pc", false), on_pc);
    }

    #[test]
    fn real_programs_run_whole_only_where_they_are_asked_for() {
        let tiers = |suite: Option<&str>, filter: &str| {
            let (suite, filter) = (suite.map(Into::into), filter.into());
            let tiers = Matrix { suite, filter, ..Matrix::default() }.tiers("apps");
            tiers.into_iter().map(|(_, tier)| tier).collect::<Vec<_>>()
        };
        let count = |tier| tiers(Some("apps"), "").into_iter().filter(|&t| t == tier).count();
        assert_eq!(tiers(None, ""), [Tier::Quick]);
        assert_eq!((count(Tier::Usual), count(Tier::Sample)), (2, 3));
        assert_eq!(tiers(None, "apps/gdb"), [Tier::Unmet; 5]);
        assert_eq!(tiers(Some("apps"), "gdb"), [Tier::Unmet; 5]);
    }

    #[test]
    fn the_options_that_a_target_prints_select_it_alone() {
        for target in every_target("", true) {
            let mut selected = every_target(&target.to_string(), false);
            selected.dedup();
            let [only] = &selected[..] else { panic!("{target} selects {selected:?}") };
            let options = |target: &Target| format!("{:?}", target.options().unwrap());
            assert_eq!(options(only), options(&target));
        }
    }
}
