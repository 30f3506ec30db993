//! The files in a control group's directory.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::control_groups::{Controllers, GroupId, GroupStatus};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Errno;
use tessera_runtime::account::{Budget, BudgetId, Event, Kind};

use super::values::{self, CONTROLLERS, Limit, MICROSECOND};
use super::{Directory, GROUPS, directory_of, status_of};
use crate::Fs;
use crate::context::{User, WRITE};
use crate::filesystem::Node;
use crate::generated::Text;

/// What a file is read or written for.
struct Subject<'a> {
    fs: &'a Fs,
    group: GroupId,
    status: GroupStatus,
    opener: Option<&'a User>,
}

type Reader = fn(&Subject<'_>, &mut Text) -> Result<()>;
type Writer = fn(&Subject<'_>, &str) -> Result<()>;

/// Which groups have a file.
#[derive(Clone, Copy)]
enum Scope {
    All,
    /// Those but the root that have these controllers.
    With(Controllers),
}

pub struct File {
    pub name: &'static str,
    scope: Scope,
    read: Option<Reader>,
    write: Option<Writer>,
}

const CHILD: Scope = Scope::With(Controllers::empty());
const CPU: Scope = Scope::With(Controllers::CPU);
const MEMORY: Scope = Scope::With(Controllers::MEMORY);
const PIDS: Scope = Scope::With(Controllers::PIDS);

/// First, so that it can be found without its name.
const PROCS: usize = 0;

pub static FILES: &[File] = &[
    File::setting("cgroup.procs", Scope::All, procs, migrate),
    File::report("cgroup.controllers", Scope::All, |it, text| names(it.status.controllers, text)),
    File::report("cgroup.events", CHILD, |it, text| {
        writeln!(text, "populated {}\nfrozen 0", it.status.populated)
    }),
    File { name: "cgroup.kill", scope: CHILD, read: None, write: Some(kill) },
    File::setting(
        "cgroup.subtree_control",
        Scope::All,
        |it, text| names(it.status.delegated, text),
        delegate,
    ),
    File::setting("cpu.max", CPU, cpu_max, limit_cpu),
    File::report("cpu.stat", Scope::All, cpu_stat),
    File::report("memory.current", MEMORY, |it, text| {
        writeln!(text, "{}", it.recounted()?.total())
    }),
    File::report("memory.events", MEMORY, memory_events),
    File::setting("memory.max", MEMORY, memory_max, limit_memory),
    File::report("memory.peak", MEMORY, |it, text| {
        writeln!(text, "{}", it.budget()?.peak.load(Relaxed))
    }),
    File::report("memory.stat", MEMORY, memory_stat),
    File::report("pids.current", PIDS, |it, text| writeln!(text, "{}", it.status.tasks)),
    File::report("pids.events", PIDS, |it, text| writeln!(text, "max {}", it.status.refused_tasks)),
    File::setting(
        "pids.max",
        PIDS,
        |it, text| writeln!(text, "{}", Limit(it.status.max_tasks, 1)),
        |it, written| GROUPS.limit_tasks(it.group, values::task_limit(written)?),
    ),
    File::report("pids.peak", PIDS, |it, text| writeln!(text, "{}", it.status.peak_tasks)),
];

impl File {
    const fn report(name: &'static str, scope: Scope, read: Reader) -> Self {
        Self { name, scope, read: Some(read), write: None }
    }

    const fn setting(name: &'static str, scope: Scope, read: Reader, write: Writer) -> Self {
        Self { write: Some(write), ..Self::report(name, scope, read) }
    }

    pub fn mode(&self) -> u32 {
        self.read.map_or(0, |_| 0o444) | self.write.map_or(0, |_| 0o200)
    }

    pub fn is_in(&self, group: GroupId, status: &GroupStatus) -> bool {
        match self.scope {
            Scope::All => true,
            Scope::With(needed) => group != GroupId::ROOT && has(status.controllers, needed),
        }
    }

    pub fn of(&'static self, group: GroupId) -> impl Node {
        Instance { file: self, group, opener: None }
    }
}

struct Instance {
    file: &'static File,
    group: GroupId,
    opener: Option<User>,
}

impl Instance {
    fn subject<'a>(&'a self, fs: &'a Fs) -> Result<Subject<'a>> {
        let (group, status, opener) = (self.group, status_of(self.group)?, self.opener.as_ref());
        self.file
            .is_in(group, &status)
            .then_some(Subject { fs, group, status, opener })
            .ok_or(Errno::ENODEV)
    }
}

impl Node for Instance {
    fn admit(&self, _: &Fs, writing: bool) -> Result<()> {
        if writing && self.file.write.is_none() { Err(Errno::EACCES) } else { Ok(()) }
    }

    fn opened_by(&self, user: &User) -> Option<Box<dyn Node>> {
        Some(Box::new(Self { opener: Some(user.clone()), ..*self }))
    }

    fn generate(&self, fs: &Fs) -> Result<Vec<u8>> {
        let mut text = Text::default();
        self.file.read.ok_or(Errno::EINVAL)?(&self.subject(fs)?, &mut text).map(|()| text.0)
    }

    fn accept(&self, fs: &Fs, written: &[u8]) -> Result<()> {
        self.file.write.ok_or(Errno::EINVAL)?(
            &self.subject(fs)?,
            crate::generated::trimmed(written)?,
        )
    }
}

impl Subject<'_> {
    fn budget(&self) -> Result<&'static Budget> {
        BudgetId(self.status.budget as u16).record().ok_or(Errno::ENODEV)
    }

    fn recounted(&self) -> Result<&'static Budget> {
        self.fs.memory.recount(BudgetId(self.status.budget as u16)).and_then(|()| self.budget())
    }
}

fn has(bits: u32, controllers: Controllers) -> bool {
    Controllers::from_bits_truncate(bits).contains(controllers)
}

fn names(bits: u32, text: &mut Text) -> Result<()> {
    let names: Vec<_> = CONTROLLERS.iter().filter(|it| has(bits, it.1)).map(|it| it.0).collect();
    if names.is_empty() { Ok(()) } else { writeln!(text, "{}", names.join(" ")) }
}

fn table(text: &mut Text, rows: &[(&str, u64)]) -> Result<()> {
    rows.iter().try_for_each(|(name, value)| writeln!(text, "{name} {value}"))
}

fn procs(it: &Subject<'_>, text: &mut Text) -> Result<()> {
    let (mut batch, mut from) = ([Pid(0); 64], Pid(0));
    loop {
        let count = GROUPS.members(it.group, from, &mut batch)?;
        let found = batch.get(..count).ok_or(Errno::EIO)?;
        found.iter().try_for_each(|pid| writeln!(text, "{}", pid.0))?;
        let Some(last) = found.last() else { return Ok(()) };
        from = Pid(last.0 + 1);
    }
}

/// Whoever opened the file must be able to write `cgroup.procs` in the nearest group that contains both ends.
fn migrate(it: &Subject<'_>, written: &str) -> Result<()> {
    let id =
        i32::try_from(values::integer(written).or(Err(Errno::EINVAL))?).ok().filter(|&id| id >= 0);
    let (from, process) = GROUPS.group_of(Pid(id.ok_or(Errno::EINVAL)? as u32))?;
    let (source, target) = (directory_of(from)?, directory_of(it.group)?);
    let common =
        core::iter::successors(Some(target), |it| it.parent()).find(|it| it.contains(&source));
    let procs = Directory::of(&*common.ok_or(Errno::ENODEV)?)?.file(PROCS)?;
    it.opener.ok_or(Errno::EACCES)?.check(&procs, WRITE)?;
    match GROUPS.migrate(Pid(process), from, it.group) {
        // Another has moved it meanwhile.
        Err(Errno::ESRCH) => GROUPS.group_of(Pid(process)).and(Err(Errno::EBUSY)),
        moved => moved,
    }
}

fn kill(it: &Subject<'_>, written: &str) -> Result<()> {
    if values::integer(written)? == 1 { GROUPS.kill(it.group) } else { Err(Errno::ERANGE) }
}

fn delegate(it: &Subject<'_>, written: &str) -> Result<()> {
    values::changes(written).and_then(|(on, off)| GROUPS.delegate(it.group, on, off))
}

fn cpu_max(it: &Subject<'_>, text: &mut Text) -> Result<()> {
    writeln!(text, "{} {}", Limit(it.status.quota, MICROSECOND), it.status.period / MICROSECOND)
}

fn limit_cpu(it: &Subject<'_>, written: &str) -> Result<()> {
    let (quota, period) = values::bandwidth(written)?;
    GROUPS.limit_cpu(it.group, quota, period.unwrap_or(it.status.period))
}

fn cpu_stat(it: &Subject<'_>, text: &mut Text) -> Result<()> {
    let status = &it.status;
    let (total, system) = (status.cpu_time / MICROSECOND, status.system_time / MICROSECOND);
    let rows = [
        ("usage_usec", total),
        ("user_usec", total.saturating_sub(system)),
        ("system_usec", system),
        ("nr_periods", status.periods),
        ("nr_throttled", status.throttled_periods),
        ("throttled_usec", status.throttled_time / MICROSECOND),
    ];
    table(text, if has(status.controllers, Controllers::CPU) { &rows } else { &rows[..3] })
}

fn memory_max(it: &Subject<'_>, text: &mut Text) -> Result<()> {
    writeln!(text, "{}", Limit(it.budget()?.limit.load(Relaxed), 1))
}

fn limit_memory(it: &Subject<'_>, written: &str) -> Result<()> {
    let budget = GROUPS.limit_memory(it.group, values::memory_limit(written)?)?;
    // As on Linux, the limit stands even if the group cannot be brought within it.
    let _ = it.fs.memory.settle(budget);
    Ok(())
}

/// There are no other limits than `memory.max` to meet.
fn memory_events(it: &Subject<'_>, text: &mut Text) -> Result<()> {
    let budget = it.budget()?;
    let [max, oom, kills] = [Event::Full, Event::Exhausted, Event::Kill].map(|it| budget.count(it));
    table(text, &[("low", 0), ("high", 0), ("max", max), ("oom", oom), ("oom_kill", kills)])
}

fn memory_stat(it: &Subject<'_>, text: &mut Text) -> Result<()> {
    let budget = it.recounted()?;
    let sum = |kinds: &[Kind]| kinds.iter().map(|&kind| budget.used(kind)).sum();
    let kernel =
        [Kind::Threads, Kind::Files, Kind::Pipes, Kind::Ipc, Kind::Mappings, Kind::PageTables];
    let rows = [
        ("anon", sum(&[Kind::Anonymous])),
        ("file", sum(&[Kind::Cache, Kind::Shared])),
        ("kernel", sum(&kernel)),
        ("kernel_stack", sum(&[Kind::Threads])),
        ("pagetables", sum(&[Kind::PageTables])),
        ("sock", sum(&[Kind::Sockets])),
        ("shmem", sum(&[Kind::Shared])),
    ];
    table(text, &rows)
}
