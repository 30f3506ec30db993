//! Keeps a system file's daemons running.

use heapless::Vec;
use linux_raw_sys::general::O_RDONLY;
use tessera_launch_protocol::{Daemon, MAX_DAEMONS, Request, Respawn};

use crate::console::Console;
use crate::sys::{self, Fd};
use crate::{FAILED, Failure, Step, exec};

/// The pause before a restart doubles from the first of these to the second, and starts afresh after a life that long.
const PAUSE_MILLIS: [u32; 2] = [100, 10_000];
const MAX_GROUPS: usize = 256;

struct Ward<'a> {
    daemon: Daemon<'a>,
    process: Option<usize>,
    /// When its present life began, and after how long a pause.
    since: u64,
    pause: u32,
}

pub struct Daemons<'a> {
    console: &'a Console,
    request: &'a Request<'a>,
    /// Where both of their output streams go. It is open only if there are any.
    output: Option<Fd>,
    wards: Vec<Ward<'a>, MAX_DAEMONS>,
}

impl<'a> Daemons<'a> {
    pub fn start(console: &'a Console, request: &'a Request, output: &Fd) -> Result<Self, Failure> {
        let wards =
            request.daemons().map(|daemon| Ward { daemon, process: None, since: 0, pause: 0 });
        let wards = Vec::from_iter(wards.take(MAX_DAEMONS));
        let output = wards.first().map(|_| output.duplicate()).transpose();
        let mut daemons =
            Self { console, request, output: output.step("keep the daemons' output")?, wards };
        (0..daemons.wards.len()).for_each(|index| daemons.spawn(index));
        Ok(daemons)
    }

    /// Follows the end of any child.
    pub fn reaped(&mut self, process: usize, status: u8) {
        let Some(index) = self.wards.iter().position(|it| it.process == Some(process)) else {
            return;
        };
        let ward = &mut self.wards[index];
        let (name, respawn, [shortest, longest]) =
            (ward.daemon.name, ward.daemon.respawn, PAUSE_MILLIS);
        ward.process = None;
        if respawn == Respawn::Always || respawn == Respawn::OnFailure && status != 0 {
            let has_lasted = sys::millis().saturating_sub(ward.since) >= longest.into();
            ward.pause =
                if has_lasted { shortest } else { (2 * ward.pause).clamp(shortest, longest) };
            self.console.complain(format_args!(
                "{name} ended with status {status}, and starts again in {} ms",
                ward.pause
            ));
            self.spawn(index);
        } else if status != 0 {
            self.console.complain(format_args!("{name} ended with status {status}"));
        }
    }

    fn spawn(&mut self, index: usize) {
        let (ward, Some(output)) = (&mut self.wards[index], &self.output) else { return };
        let Daemon { name, arguments, environment, .. } = ward.daemon;
        // The child takes the pause, so that the launcher needs no timer.
        let forked = loop {
            match sys::fork() {
                Ok(child) => break child,
                Err(errno) => {
                    self.console.complain(format_args!("cannot start {name} yet: {errno}"))
                }
            }
            sys::sleep_millis(1000);
        };
        if forked == 0 {
            if let Err(failure) = enter(ward, output) {
                exec::die(FAILED, format_args!("{name}: {failure}"));
            }
            exec::search(&Request { arguments, environment, ..*self.request });
        }
        (ward.process, ward.since) = (Some(forked), sys::millis() + u64::from(ward.pause));
    }
}

fn enter(Ward { daemon, pause, .. }: &Ward, output: &Fd) -> Result<(), Failure> {
    let input = Fd::open(c"/dev/null", O_RDONLY).step("open /dev/null")?;
    exec::start_session([&input, output, output])?;
    sys::sleep_millis(*pause);
    let words = daemon.ids.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let ids = Vec::<_, MAX_GROUPS>::from_iter(words.take(MAX_GROUPS));
    sys::become_user(ids[0], ids[1], &ids[1..]).step("become its user")?;
    sys::chdir(daemon.folder).step("enter its folder")
}
