//! A guest's output, a line at a time, for a test that talks to it.

use std::io::{self, PipeWriter, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::Result;

use crate::image::Image;
use crate::run::{Io, Session};

/// Sends on each whole line. Both of the guest's streams have one, so their order is kept.
struct Lines(Sender<String>, Vec<u8>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.extend(bytes);
        while let Some(end) = self.1.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.1.drain(..=end).collect();
            let _ = self.0.send(String::from_utf8_lossy(&line[..end]).into_owned());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Boots `image`. Returns its input, its lines, and a thread that ends with the run's status.
pub fn start(image: Image) -> Result<(PipeWriter, Receiver<String>, JoinHandle<Result<u8>>)> {
    let ((stdin, input), (lines, output)) = (io::pipe()?, mpsc::channel());
    let session = thread::spawn(move || {
        let [stdout, stderr] = &mut [lines.clone(), lines].map(|to| Lines(to, Vec::new()));
        Session::start(&image)?.finish(Io { stdin: Box::new(stdin), stdout, stderr })
    });
    Ok((input, output, session))
}
