//! The results, as a table and as JSON.

use serde_json::{Value, json};

use super::measure::Cost;
use super::rows::{Row, Target};

pub const CAVEAT: &str = "These are guest instructions under QEMU's -icount on one core, not \
    hardware cycles.\nWall times are QEMU's, on this host. Only the empty loop's own cost is \
    subtracted,\nor for a real program that of a shorter run. A channel and the cross-core rows have two \
    cores.\nlatency/frames counts missed frames, and memory KiB. The wall time of an LMbench row is that of its whole run.";
const HEADINGS: [&str; 11] = [
    "",
    "instructions",
    "outside",
    "traps",
    "switches",
    "wall",
    "Linux",
    "Linux outside",
    "Linux wall",
    "ratio",
    "target",
];
const UNMEASURED: &str = "-";

pub struct Measured {
    pub row: Row,
    pub tessera: Cost,
    pub linux: Option<Cost>,
    /// Tessera's, in the [row](Row::rival) that its target depends on.
    pub rival: Option<Cost>,
}

impl Measured {
    pub fn ratio(&self) -> Option<f64> {
        Some(self.tessera.instructions / self.linux?.instructions)
    }

    /// The most instructions that the target allows, and whether the figure as printed meets it.
    fn verdict(&self) -> Option<(f64, bool)> {
        let most = match *self.row.target.as_ref()? {
            Target::Instructions(most) => most.into(),
            Target::Linux => self.linux?.instructions.round(),
            Target::HalfOfLinux => (self.linux?.instructions / 2.0).floor(),
            Target::LessThanLinux => self.linux?.instructions.round() - 1.0,
            Target::Overhead(percent) => {
                (self.linux?.instructions * f64::from(100 + percent) / 100.0).floor()
            }
            Target::Share(percent) => {
                (self.linux?.instructions * 100.0 / f64::from(percent)).floor()
            }
            Target::HalfAgain(_) => (self.rival?.instructions * 1.5).floor(),
            Target::LinuxAndHalfOf(_) => {
                self.linux?.instructions.min(self.rival?.instructions / 2.0).floor()
            }
        };
        Some((most, self.tessera.instructions.round() <= most))
    }

    fn cells(&self) -> [String; HEADINGS.len()] {
        let or_dash = |cell: Option<String>| cell.unwrap_or(UNMEASURED.to_owned());
        let fraction = |value: Option<f64>| or_dash(value.map(|value| format!("{value:.2}")));
        let verdict =
            |(most, met)| format!("{}: {}", grouped(most), if met { "met" } else { "missed" });
        [
            self.row.name.clone(),
            grouped(self.tessera.instructions),
            or_dash(self.tessera.outside.map(grouped)),
            fraction(self.tessera.traps),
            fraction(self.tessera.space_switches),
            time(self.tessera.wall_nanoseconds),
            or_dash(self.linux.map(|cost| grouped(cost.instructions))),
            or_dash(self.linux.and_then(|cost| cost.outside).map(grouped)),
            or_dash(self.linux.map(|cost| time(cost.wall_nanoseconds))),
            fraction(self.ratio()),
            self.verdict().map(verdict).unwrap_or_default(),
        ]
    }

    pub fn json(&self) -> Value {
        json!({
            "name": self.row.name,
            "tessera": self.tessera,
            "linux": self.linux,
            "ratio": self.ratio(),
            "target": self.verdict().map(|(most, met)| json!({"instructions": most, "met": met})),
        })
    }
}

pub fn table(results: &[Measured]) -> String {
    let mut lines = vec![HEADINGS.map(str::to_owned)];
    lines.extend(results.iter().map(Measured::cells));
    align(&lines)
}

/// Columns to the right, but for the first.
pub fn align<const N: usize>(lines: &[[String; N]]) -> String {
    let width = |column: usize| lines.iter().map(|cells| cells[column].len()).max().unwrap_or(0);
    let mut text = String::new();
    for cells in lines {
        let mut line = format!("{:1$}", cells[0], width(0));
        for (column, cell) in cells.iter().enumerate().skip(1) {
            line += &format!("  {cell:>0$}", width(column));
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// To the nearest whole number, with commas.
pub fn grouped(value: f64) -> String {
    let mut text = format!("{}", value.round());
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

fn time(nanos: f64) -> String {
    match nanos {
        ..1e3 => format!("{nanos:.0} ns"),
        ..1e6 => format!("{:.1} us", nanos / 1e3),
        ..1e9 => format!("{:.1} ms", nanos / 1e6),
        _ => format!("{:.1} s", nanos / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_go_in_threes() {
        let texts = [0.2, 999.4, 999.5, 123456.0, 1234567.0].map(grouped);
        assert_eq!(texts, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
