//! A channel whose other end dies, or scribbles.

use tessera_interfaces::Result;
use tessera_runtime::abi::call::DEFAULT_PRIORITY;
use tessera_runtime::rpc::Endpoint;
use tessera_runtime::{Errno, LeaseMut, Peer, native, thread, time};
use tessera_test_services::workshop::{KEY, Workshop};

use crate::calls::{is_posted, on_threads};
use crate::{MILLISECOND, Server, has_channel, soon};

fn serves_again(server: Server) -> Result<()> {
    expect!(soon(|| is_posted(server.thread()) == Ok(true)), true);
    expect!(server.subtract(5, 3), Ok(2));
    Ok(())
}

pub fn server_dies(server: Server, channel: u32) -> Result<()> {
    serves_again(server)?;
    on_threads(4, move |number| {
        let outcome = match number {
            0 if soon(|| server.gathered() == Ok(3)) => server.die(KEY),
            _ => server.gather(KEY, 99),
        };
        expect!(outcome, Err(Errno::EIO));
        Ok(())
    })?;
    expect!(has_channel(channel), false);
    serves_again(server)?;
    expect!(has_channel(channel), true);

    // With no call under way, the first one after the restart is not lost.
    let direct = direct(server)?;
    expect!(direct.die(KEY), Err(Errno::EIO));
    expect!(soon(|| direct.gathered().is_ok()), true);
    expect!(server.subtract(5, 3), Ok(2));
    serves_again(server)
}

pub fn closes(server: Server, channel: u32) -> Result<()> {
    serves_again(server)?;
    let direct = direct(server)?;
    Peer::<dyn Workshop>::close_channels();
    expect!(has_channel(channel), false);
    expect!(soon(|| direct.has_channel(channel) == Ok(false)), true);

    serves_again(server)?;
    on_threads(2, move |number| {
        match number {
            0 if soon(|| direct.gathered() == Ok(1)) => Peer::<dyn Workshop>::close_channels(),
            _ => expect!(server.gather(KEY, 99), Err(Errno::EIO)),
        }
        Ok(())
    })?;
    expect!(has_channel(channel), false);
    serves_again(server)
}

/// The same server, by RPC.
fn direct(server: Server) -> Result<Server> {
    let (domain, routes) = (Peer::domain_of(server), tessera_runtime::info().routes);
    let name = routes.iter().find(|it| Some(it.domain) == domain).ok_or(Errno::ENOENT)?.server;
    let route = Peer::<dyn Workshop>::routes().find(|it| it.0 == name.as_str());
    Ok(Endpoint::at(route.ok_or(Errno::ENOENT)?.1))
}

/// It leaves a worker waiting in the server.
pub fn client_dies(server: Server) -> Result<()> {
    thread::spawn(DEFAULT_PRIORITY, || _ = server.gather(KEY, 99))?;
    expect!(soon(|| server.gathered() == Ok(1)), true);
    native::abort()
}

/// For the life after that.
pub fn is_clear(server: Server) -> Result<()> {
    let (direct, domain) = (direct(server)?, Peer::domain_of(server));
    let route = tessera_runtime::info().routes.into_iter().find(|it| Some(it.domain) == domain);
    let channel = route.ok_or(Errno::ENOENT)?.channel - 1;
    expect!(has_channel(channel), false);
    expect!(soon(|| direct.has_channel(channel) == Ok(false)), true);
    expect!(direct.gathered(), Ok(0));
    serves_again(server)
}

/// Any answer will do meanwhile, so long as each call returns.
pub fn scribbles(server: Server, channel: u32, by_server: bool) -> Result<()> {
    const NANOS: u64 = 100 * MILLISECOND;
    for seed in 1..=3 {
        serves_again(server)?;
        let end = time::now().after(NANOS + MILLISECOND);
        match by_server {
            true => direct(server)?.scribble(KEY, channel, seed, NANOS)?,
            false => crate::scribble(channel, seed, NANOS)?,
        }
        on_threads(6, move |_| {
            let mut bytes = [0; 300];
            while time::now() < end {
                let _ = server.subtract(1, 2);
                let _ = server.stripe(LeaseMut::new(&mut bytes[100..200]), 3, 7);
                expect!(bytes[..100].iter().chain(&bytes[200..]).all(|&it| it == 0), true);
                crate::sleep(MILLISECOND / 4);
            }
            Ok(())
        })?;
    }
    // What is left of it shows within a few turns of the ring, and the channel is then made anew.
    crate::sleep(10 * MILLISECOND);
    (0..400).for_each(|_| _ = server.subtract(1, 2));
    serves_again(server)
}
