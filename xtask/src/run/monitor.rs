//! QEMU's monitor, which speaks QMP on the socket that `Machine::monitor` names.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

/// For any one answer. Only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn connect(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).context("cannot reach QEMU's monitor")?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut monitor = Self(BufReader::new(stream));
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({"execute": command, "arguments": arguments});
        self.0.get_mut().write_all(format!("{request}\n").as_bytes())?;
        // The greeting and events come in between.
        for line in (&mut self.0).lines() {
            let mut message: Value = serde_json::from_str(&line?)?;
            ensure!(message["error"].is_null(), "QEMU refused {request}: {message}");
            if let Some(answer) = message.get_mut("return") {
                return Ok(answer.take());
            }
        }
        anyhow::bail!("QEMU has gone")
    }
}
