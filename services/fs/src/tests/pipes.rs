//! Pipes and FIFOs.

use super::*;
use tessera_interfaces::readiness::{ListId, PollEvents};

#[test]
fn a_small_write_is_whole_or_refused() {
    let c = Client::new(&[]);
    let (reader, writer) = c.pipe(OpenFlags::NONBLOCK);
    assert_eq!(c.read(reader, 1), Err(Errno::EAGAIN));
    assert_eq!(c.write(writer, &"x".repeat(70_000)), Ok(65_536));
    assert_eq!(c.read(reader, 100).unwrap().len(), 100);
    assert_eq!(c.write(writer, &"y".repeat(4096)), Err(Errno::EAGAIN));
    assert_eq!(c.write(writer, &"y".repeat(4097)), Ok(100));
    assert_eq!(c.fs.pipe_size(writer, 4096), Err(Errno::EBUSY));
    assert_eq!(c.read(reader, 70_000), Ok("x".repeat(65_436) + &"y".repeat(100)));
}

#[test]
fn closing_one_end_shows_at_the_other() {
    let c = Client::new(&[]);
    let (reader, writer) = c.pipe(OpenFlags::empty());
    c.write(writer, "last").unwrap();
    c.fs.close(writer).unwrap();
    assert_eq!(
        c.fs.watch(reader, ListId::NONE),
        Ok(PollEvents::IN | PollEvents::RDNORM | PollEvents::HUP)
    );
    assert_eq!([c.read(reader, 9).unwrap(), c.read(reader, 9).unwrap()], ["last", ""]);
    let (reader, writer) = c.pipe(OpenFlags::empty());
    c.fs.close(reader).unwrap();
    assert_eq!(c.write(writer, "x"), Err(Errno::EPIPE));
    assert_eq!(c.fs.seek(writer, 0, 0), Err(Errno::ESPIPE));
}

#[test]
fn a_stream_through_a_fifo_arrives_in_order() {
    let c = Client::new(&[]);
    c.fs.make_node(c.at, b"p", 0o10644, Default::default()).unwrap();
    assert_eq!(c.open("p", OpenFlags::WRITE_ONLY | OpenFlags::NONBLOCK), Err(Errno::ENXIO));
    let sent: String = (0..60_000).map(|n| n.to_string()).collect();
    let mut received = String::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let writer = c.open("p", OpenFlags::WRITE_ONLY).unwrap();
            for part in [&sent[..200], &sent[200..3000], &sent[3000..]] {
                assert_eq!(c.write(writer, part), Ok(part.len()));
            }
            c.fs.close(writer).unwrap();
        });
        let reader = c.open("p", OpenFlags::empty()).unwrap();
        while let part = c.read(reader, 777).unwrap()
            && !part.is_empty()
        {
            received += &part;
        }
    });
    assert!(received == sent);
}

#[test]
fn a_fifo_hangs_up_only_after_a_writer_has_come() {
    let c = Client::new(&[]);
    c.fs.make_node(c.at, b"p", 0o10644, Default::default()).unwrap();
    let reader = c.open("p", OpenFlags::NONBLOCK).unwrap();
    assert_eq!(c.fs.watch(reader, ListId::NONE), Ok(PollEvents::empty()));
    c.fs.close(c.open("p", OpenFlags::WRITE_ONLY).unwrap()).unwrap();
    assert_eq!(c.fs.watch(reader, ListId::NONE), Ok(PollEvents::HUP));
}
