//! Data arrives whole and soon, whatever the link does.

use core::mem::offset_of;

use linux_raw_sys::net::*;
use smoltcp::wire::{TcpControl, TcpSeqNumber};
use tessera_interfaces::sockets::MessageFlags;
use tessera_runtime::Errno;

use super::rig::*;
use crate::ip::Failure;
use crate::tcp::segment::{self, Segment};
use crate::timers::{MILLISECOND, SECOND};

pub fn pattern(len: usize) -> Vec<u8> {
    let words = (1..=len.div_ceil(8) as u64)
        .map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
    words.collect::<Vec<_>>().as_flattened()[..len].to_vec()
}

/// Sends `lens` from each of `ends` to the other at once, in writes and reads of seeded sizes, and
/// then a FIN. Returns how long it took.
pub fn exchange(rig: &mut Rig, ends: [Fd; 2], lens: [usize; 2]) -> u64 {
    let data = pattern(lens[0].max(lens[1]));
    let (mut written, mut read, mut shut, mut ended) = ([0; 2], [0; 2], [false; 2], [false; 2]);
    rig.until(|rig| {
        for side in 0..2 {
            while !shut[side] {
                let most = 1 << rig.random.u32(4..18);
                let part =
                    &data[written[side]..lens[side].min(written[side] + rig.random.usize(1..most))];
                match rig.write(ends[side], part) {
                    Err(Errno::EAGAIN) => break,
                    result => written[side] += result.unwrap(),
                }
                shut[side] = written[side] == lens[side];
                shut[side].then(|| rig.shut_down(ends[side]));
            }
            while !ended[side] {
                let most = rig.random.usize(1..20_000);
                let got = match rig.receive(ends[side ^ 1], most, NOW) {
                    Err(Errno::EAGAIN) => break,
                    result => result.unwrap(),
                };
                assert!(got == data[read[side]..][..got.len()], "wrong data at {}", read[side]);
                (read[side], ended[side]) = (read[side] + got.len(), got.is_empty());
            }
        }
        assert!(ended != [true; 2] || read == lens, "it ended after {read:?}");
        ended == [true; 2]
    })
}

/// Makes both ends seem to lack selective acknowledgements and shifted windows, as QEMU's does.
fn make_old_fashioned(rig: &mut Rig) {
    rig.filter(|sent| {
        if sent.header().syn() {
            // Only the first option, the size of a segment, stays.
            sent.header().options_mut()[4..].fill(0);
        }
        true
    });
}

fn repeats(rig: &Rig, fd: Fd) -> u32 {
    rig.word(fd, SOL_TCP, TCP_INFO, offset_of!(tcp_info, tcpi_total_retrans))
}

#[test]
fn a_clean_link_is_filled() {
    for (addresses, delay) in
        [(["10.0.0.1", "10.0.0.2"], MILLISECOND / 2), (["fd00::1", "fd00::2"], 20 * MILLISECOND)]
    {
        let mut rig = Rig::between(addresses, 1);
        rig.weather.delay = delay;
        let ends = rig.pair();
        let nanos = exchange(&mut rig, ends, [20_000_000, 0]);
        // The link alone takes 1.7 seconds.
        assert!(nanos < 1750 * MILLISECOND + 25 * delay, "{nanos}");
        // Each time that the sending ring grows, one segment may overlap the one before.
        assert!(repeats(&rig, ends[0]) < 5);
    }
}

#[test]
fn streams_survive_loss_reordering_duplication_and_damage() {
    for seed in tessera_mutator::seeds(16) {
        let mut rig = Rig::new(seed);
        let mut share = || [0.0, 0.01, 0.1][rig.random.usize(..3)];
        let (lost, doubled, late, damaged) = (share(), share(), 3.0 * share(), share());
        rig.weather = Weather { lost, doubled, late, damaged, ..rig.weather };
        if seed % 2 == 0 {
            make_old_fashioned(&mut rig);
        }
        let (ends, lens) = (rig.pair(), [(); 2].map(|()| rig.random.usize(..400_000)));
        exchange(&mut rig, ends, lens);
        ends.into_iter().for_each(|fd| rig.close(fd));
        rig.until(|rig| [CLIENT, SERVER].map(|host| rig.census(host)) == [(0, 0); 2]);
    }
}

#[test]
fn losing_one_packet_in_fifty_costs_little_time() {
    for (name, old_fashioned) in [(*b"cubic", false), (*b"reno\0", false), (*b"cubic", true)] {
        let mut rig = Rig::new(2);
        old_fashioned.then(|| make_old_fashioned(&mut rig));
        let ends = rig.pair();
        rig.set(ends[0], SOL_TCP, TCP_CONGESTION, name);
        rig.weather.lost = 0.02;
        let nanos = exchange(&mut rig, ends, [10_000_000, 0]);
        let repeats = repeats(&rig, ends[0]);
        println!(
            "{} {old_fashioned}: {} ms, {repeats} repeats",
            name.escape_ascii(),
            nanos / MILLISECOND
        );
        // The link alone takes 0.85 seconds, and loses about 140 segments.
        assert!(nanos < 2 * SECOND && (100..250).contains(&repeats));
    }
}

#[test]
fn a_lost_tail_is_sent_again_long_before_the_time_out() {
    for (old_fashioned, lost) in [(false, 1), (false, 4), (true, 1), (true, 4)] {
        let mut rig = Rig::new(3);
        old_fashioned.then(|| make_old_fashioned(&mut rig));
        let ([client, server], mut left) = (rig.pair(), lost);
        rig.filter(move |sent| sent.from == SERVER || (left -= 1, left < 0).1);
        rig.write(client, &pattern(1460 * lost as usize)).unwrap();
        let nanos = rig.until(|rig| {
            rig.measure(server, linux_raw_sys::ioctl::FIONREAD) == 1460 * lost as usize
        });
        assert!(nanos < 60 * MILLISECOND, "{nanos}");
    }
}

#[test]
fn a_closed_window_is_probed_until_it_opens_even_if_that_news_is_lost() {
    let mut rig = Rig::new(4);
    let ([client, server], data, mut written) = (rig.pair(), pattern(1 << 20), 0);
    for _ in 0..100 {
        written += rig.write(client, &data[written..]).unwrap_or(0);
        rig.pass(20 * SECOND);
    }
    assert!((200_000..400_000).contains(&written), "{written}");
    rig.weather.lost = 1.0;
    let mut got = rig.receive(server, written, NOW).unwrap();
    rig.pass(MILLISECOND);
    rig.weather.lost = 0.0;
    while got.len() < written {
        got.extend(rig.await_read(server).unwrap());
    }
    assert!(got == data[..written]);
}

#[test]
fn a_peek_sees_round_the_end_of_the_ring() {
    let mut rig = Rig::new(5);
    let ([client, server], data) = (rig.pair(), pattern(60_000));
    for part in data.chunks(3000) {
        rig.write(client, part).unwrap();
        rig.pass(100 * MILLISECOND);
        assert_eq!(rig.receive(server, 4000, MessageFlags::PEEK).as_deref(), Ok(part));
        assert_eq!(rig.read(server).as_deref(), Ok(part));
    }
}

#[test]
fn idle_connections_give_their_rings_back_and_carry_on() {
    let mut rig = Rig::new(6);
    let listener = rig.listener(4096);
    let clients: Vec<_> = (0..2000).map(|_| rig.call()).collect();
    let servers: Vec<_> = (0..2000).map(|_| rig.await_caller(listener)).collect();
    for round in 0..2 {
        assert_eq!([CLIENT, SERVER].map(|host| rig.census(host)), [(2000, 0); 2]);
        clients.iter().for_each(|&client| assert_eq!(rig.write(client, &[round]), Ok(1)));
        servers.iter().for_each(|&server| assert_eq!(rig.await_read(server), Ok(vec![round])));
        assert_ne!(rig.census(SERVER).1, 0);
        rig.pass(2 * SECOND);
    }
}

#[test]
fn segments_shrink_when_a_router_says_that_they_are_too_long() {
    let mut rig = Rig::new(7);
    let ([client, server], data) = (rig.pair(), pattern(100_000));
    rig.filter(|sent| sent.packet.len() <= 1000);
    assert_eq!(rig.write(client, &data), Ok(data.len()));
    rig.pass(MILLISECOND);
    let mut refused = rig.last_from(CLIENT);
    let complain = |rig: &Rig, quoted: &Sent| {
        let sent = rig.packet(CLIENT, &quoted.packet);
        let (reporter, errno) = (rig.addresses[SERVER], Errno::EMSGSIZE);
        let failure = Failure {
            sent,
            reporter,
            cause: [3, 4],
            detail: 1000,
            errno,
            hops: 64,
            is_fatal: false,
        };
        crate::tcp::hear_failure(&rig.nets[CLIENT], &failure);
        rig.word(client, SOL_TCP, TCP_MAXSEG, 0)
    };
    let number = refused.header().seq_number();
    refused.header().set_seq_number(number + 1_000_000);
    assert_eq!(complain(&rig, &refused), 1460);
    refused.header().set_seq_number(number);
    assert_eq!(complain(&rig, &refused), 960);
    rig.pass(30 * MILLISECOND);
    assert!(rig.receive(server, data.len(), NOW).unwrap() == data);
}

#[test]
fn only_an_exact_reset_ends_a_connection() {
    let mut rig = Rig::new(8);
    let [client, server] = rig.pair();
    let last = rig.last_from(CLIENT);
    let (next, ack) = (last.segment().seq_number, last.segment().ack_number.unwrap());
    for (control, offset) in
        [(TcpControl::Rst, 1), (TcpControl::Rst, 1 << 20), (TcpControl::Syn, 0)]
    {
        rig.forge(SERVER, &Segment { control, seq_number: next + offset, ..last.segment() });
    }
    rig.forge(SERVER, &Segment { ack_number: Some(ack + 1), payload: b"bad", ..last.segment() });
    rig.forge(
        SERVER,
        &Segment { ack_number: Some(ack - (1 << 24)), payload: b"bad", ..last.segment() },
    );
    rig.write(client, b"good").unwrap();
    assert_eq!(rig.await_read(server).unwrap(), b"good");
    rig.forge(
        SERVER,
        &Segment { control: TcpControl::Rst, seq_number: next + 4, ..last.segment() },
    );
    assert_eq!(rig.read(server), Err(Errno::ECONNRESET));
}

/// Changes a segment in a way that its checksum will not show.
fn mangle(random: &mut fastrand::Rng, sent: &mut Sent) {
    let reach = 1 << random.u32(..31);
    let nudge = |random: &mut fastrand::Rng, number: TcpSeqNumber| {
        TcpSeqNumber(number.0.wrapping_add(random.i32(-reach..=reach)))
    };
    let mut header = sent.header();
    match random.u8(..6) {
        0 => header.set_seq_number(nudge(random, header.seq_number())),
        1 => header.set_ack_number(nudge(random, header.ack_number())),
        2 => header.set_window_len(reach as u16 >> 1),
        3 => header.set_fin(true),
        4 => random.fill(header.options_mut()),
        _ => header.into_inner()[random.usize(4..20)] = random.u8(..),
    }
}

#[test]
fn malformed_segments_cause_no_panic_and_leave_nothing_behind() {
    let data = pattern(50_000);
    for seed in tessera_mutator::seeds(40) {
        let (mut rig, mut random) = (Rig::new(seed), fastrand::Rng::with_seed(seed));
        rig.weather = Weather { lost: 0.03, late: 0.1, ..rig.weather };
        rig.filter(move |sent| {
            (random.u8(..20) == 0).then(|| mangle(&mut random, sent)).is_none_or(|()| true)
        });
        let mut open = vec![rig.listener(1), rig.call()];
        for _ in 0..150 {
            open.extend(rig.accept(open[0]));
            for &fd in &open[1..] {
                let (len, wanted) =
                    (rig.random.usize(..data.len()), rig.random.usize(..data.len()));
                let _ = (rig.write(fd, &data[..len]), rig.receive(fd, wanted, NOW));
            }
            if let Some(last) = rig.log.last().cloned() {
                let near = last.segment().ack_number.unwrap_or_default().0 as u32;
                let block = near.wrapping_add(rig.random.u32(..20_000));
                let sack_ranges =
                    [Some((block, block.wrapping_add(rig.random.u32(..5000)))), None, None];
                rig.forge(last.from ^ 1, &Segment { sack_ranges, ..last.segment() });
            }
            let pause = 1 << rig.random.u32(16..22);
            rig.pass(pause);
        }
        assert!(rig.log.iter().all(|sent| segment::parse(&sent.packet[20..]).is_some()));
        open.into_iter().for_each(|fd| rig.close(fd));
        rig.until(|rig| [CLIENT, SERVER].map(|host| rig.census(host)) == [(0, 0); 2]);
    }
}
