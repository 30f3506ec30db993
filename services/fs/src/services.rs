//! `/sys/services`, which shows what init knows of each service, and lets root end one.

use tessera_interfaces::Result;
use tessera_interfaces::supervisor::State;
use tessera_runtime::Errno;
use tessera_runtime::abi::bundle::Name;

use crate::Fs;
use crate::generated::{Text, number};
use crate::synthetic::{Family, Ids, Item, Owner};

pub static SERVICES: Family = Family {
    level: 0,
    list: |fs, _, from, into| {
        let services = (from.max(1)..=u32::MAX).take_while(|&it| fs.supervisor.starts(it).is_ok());
        Ok(into.iter_mut().zip(services).map(|(slot, service)| *slot = service).count())
    },
    owner: |fs, [service, ..]| fs.supervisor.starts(service).map(|_| Owner::default()),
    member: Item::directory("", FILES).named_by(|fs, service| {
        let mut name = Name::default();
        fs.supervisor.name(service, &mut name).map(|()| name.as_str().into())
    }),
};

static FILES: &[Item] = &[
    Item::file("ended", |fs, [it, ..], text| writeln!(text, "{}", fs.supervisor.ended(it)?)),
    Item::setting("kill", |_, _, _| Err(Errno::EACCES), kill).write_only(),
    Item::file("starts", |fs, [it, ..], text| writeln!(text, "{}", fs.supervisor.starts(it)?)),
    Item::file("state", state),
];

fn state(fs: &Fs, [service, ..]: Ids, text: &mut Text) -> Result<()> {
    match fs.supervisor.state(service)? {
        State::Running => writeln!(text, "running"),
        State::Restarting => writeln!(text, "restarting"),
        State::Stopped => writeln!(text, "stopped"),
    }
}

fn kill(fs: &Fs, [service, ..]: Ids, written: &[u8]) -> Result<()> {
    if number::<u32>(written)? == 1 { fs.supervisor.kill(service) } else { Err(Errno::EINVAL) }
}
