//! power: keeps the energy model, tells the core of it through a token, and governs the cores' frequencies.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod governor;
mod model;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::power::{self, Cluster, ClusterState, CoreClock, CoreModel, Governor};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::abi::layout::MAX_CPUS;
use tessera_runtime::abi::token::{Counters, Energy};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Peer, Service, Wait, config, info, log, native, thread, time, token};
use zerocopy::FromBytes;

#[derive(Default)]
pub struct Power(Mutex<Vec<Governed>>);

struct Governed {
    state: ClusterState,
    governor: Governor,
    clock: Option<&'static dyn CoreClock>,
}

fn all_cores() -> u32 {
    (1 << info().cpus) - 1
}

fn cores_in(mask: u32) -> impl Iterator<Item = u32> {
    (0..info().cpus).filter(move |core| mask & 1 << core != 0)
}

fn record(core: u32) -> Result<&'static Energy> {
    token::record(core).ok_or(Errno::EPERM)
}

/// The system file's model, or else firmware's, or else one in which all cores are alike.
fn describe() -> Vec<Cluster> {
    let given = config().chunks_exact(size_of::<Cluster>());
    let mut clusters: Vec<_> = given.filter_map(|it| Cluster::read_from_bytes(it).ok()).collect();
    if clusters.is_empty() {
        clusters.resize(MAX_CPUS, Cluster::default());
        let count = Peer::<dyn CoreModel>::new().clusters(&mut clusters);
        clusters.truncate(count.unwrap_or(0));
    }
    if clusters.is_empty() {
        clusters.push(Cluster { cores: all_cores(), ..Cluster::default() });
    }
    model::fit(clusters, all_cores())
}

impl Governed {
    fn new(mut cluster: Cluster, clocks: &[(&str, &'static dyn CoreClock)]) -> Self {
        let core = cluster.cores.trailing_zeros();
        let found = clocks.iter().find_map(|&(_, clock)| Some((clock, range_of(clock, core)?)));
        match found {
            Some((_, (lowest, highest))) if cluster.points().is_empty() => {
                cluster.points = model::points_in(lowest, highest);
            }
            Some(_) => {}
            None => model::keep_highest(&mut cluster),
        }
        let kilohertz = cluster.points().last().map_or(0, |point| point.kilohertz);
        let state = ClusterState { cluster, wanted_kilohertz: 0, kilohertz };
        Self { state, governor: Governor::OnDemand, clock: found.map(|(clock, _)| clock) }
    }

    /// `busy` is in hundredths. If the clock fails, the next choice tries again.
    fn govern(&mut self, busy: u64) -> Result<()> {
        let ClusterState { cluster, wanted_kilohertz, kilohertz } = &mut self.state;
        let wanted = governor::choose(self.governor, cluster, *kilohertz, busy);
        if wanted != *wanted_kilohertz {
            let set = |clock: &dyn CoreClock| clock.set(cluster.cores.trailing_zeros(), wanted);
            *kilohertz = self.clock.map_or(Ok(wanted), set)?;
            *wanted_kilohertz = wanted;
        }
        Ok(())
    }

    fn publish(&self) -> Result<()> {
        let cluster = &self.state.cluster;
        let figures = model::figures(cluster, self.state.kilohertz);
        cores_in(cluster.cores).try_for_each(|core| {
            let Energy { capacity, speed, power, cost, .. } = record(core)?;
            capacity.store(cluster.capacity, Relaxed);
            speed.store(figures.speed, Relaxed);
            power.store(figures.power, Relaxed);
            cost.store(figures.cost, Relaxed);
            Ok(())
        })
    }

    /// Whether it would be left as it is if nothing ran.
    fn is_at_rest(&self) -> bool {
        self.state.wanted_kilohertz == governor::choose(self.governor, &self.state.cluster, 0, 0)
    }
}

impl Service for Power {
    const NAME: &'static str = "power";

    fn new() -> Self {
        Self::default()
    }

    fn start(&'static self) -> Result<()> {
        thread::spawn(SERVICE_PRIORITY, || {
            if let Err(errno) = self.set_up().and_then(|()| self.run_governors())
                && errno != Errno::EINTR
            {
                log!("cannot govern the cores: {errno:?}");
            }
        })
        .map(drop)
    }
}

/// A clock's driver may start after power does, or be restarting.
fn range_of(clock: &dyn CoreClock, core: u32) -> Option<(u32, u32)> {
    const PAUSE: u64 = 10_000_000;
    const TRIES: usize = 500;
    let attempt = |_| match clock.range(core) {
        Err(Errno::EIO)
            if thread::sleep_until(Wait::Killable, time::now().after(PAUSE)).is_ok() =>
        {
            None
        }
        answer => Some(answer.ok()),
    };
    (0..TRIES).find_map(attempt)?
}

impl Power {
    fn set_up(&self) -> Result<()> {
        let (clusters, clocks) = (describe(), Peer::<dyn CoreClock>::all());
        if let Some(core) = cores_in(!clusters.iter().fold(0, |all, it| all | it.cores)).next() {
            log!("the energy model lacks core {core}, so threads are not placed by it");
        }
        let mut all: Vec<_> = clusters.iter().map(|&it| Governed::new(it, &clocks)).collect();
        for cluster in &mut all {
            let _ = cluster.govern(100).inspect_err(|errno| log!("cannot set a clock: {errno:?}"));
            cluster.publish()?;
        }
        record(0)?.steers.store(model::can_steer(&clusters, all_cores()).into(), Relaxed);
        *self.0.lock() = all;
        Ok(())
    }

    /// It sleeps for as long as the machine does.
    fn run_governors(&self) -> Result<()> {
        if self.0.lock().iter().all(|it| it.state.cluster.points().len() <= 1) {
            return Ok(());
        }
        let busy_times = || -> [u64; MAX_CPUS] {
            let counters = |core| token::record::<Counters>(core as u32);
            core::array::from_fn(|core| counters(core).map_or(0, |it| it.busy_time.load(Relaxed)))
        };
        loop {
            let (start, before) = (time::now(), busy_times());
            thread::sleep_until(Wait::Killable, start.after(governor::PERIOD))?;
            let (after, elapsed) = (busy_times(), time::now().0 - start.0);
            let mut all = self.0.lock();
            for cluster in all.iter_mut() {
                let cores = cores_in(cluster.state.cluster.cores).map(|core| core as usize);
                let busy = cores.map(|core| after[core] - before[core]).max().unwrap_or(0);
                let _ = cluster.govern(busy * 100 / elapsed).and_then(|()| cluster.publish());
            }
            let is_at_rest = all.iter().all(Governed::is_at_rest);
            drop(all);
            if is_at_rest {
                native::energy::await_work()?;
            }
        }
    }

    fn with_cluster<R>(
        &self,
        core: u32,
        act: impl FnOnce(&mut Governed) -> Result<R>,
    ) -> Result<R> {
        let (mut all, mask) = (self.0.lock(), 1u32.unbounded_shl(core));
        act(all.iter_mut().find(|it| it.state.cluster.cores & mask != 0).ok_or(Errno::ENODEV)?)
    }
}

impl power::Power for Power {
    fn cluster(&self, core: u32, into: &mut ClusterState) -> Result<Governor> {
        self.with_cluster(core, |cluster| {
            *into = cluster.state;
            Ok(cluster.governor)
        })
    }

    fn set_governor(&self, core: u32, governor: Governor) -> Result<()> {
        self.with_cluster(core, |cluster| {
            let before = core::mem::replace(&mut cluster.governor, governor);
            // The next tick on a busy core has the load looked at.
            cluster.govern(0).inspect_err(|_| cluster.governor = before)?;
            cluster.publish()
        })
    }

    fn steers(&self) -> Result<bool> {
        Ok(record(0)?.steers.load(Relaxed) != 0)
    }

    fn set_steering(&self, on: bool) -> Result<()> {
        let clusters: Vec<_> = self.0.lock().iter().map(|it| it.state.cluster).collect();
        if on && !model::can_steer(&clusters, all_cores()) {
            return Err(Errno::EOPNOTSUPP);
        }
        record(0).map(|record| record.steers.store(on.into(), Relaxed))
    }
}
