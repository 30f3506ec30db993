//! What groups of rows come to: their means, and the table of ablations.

use super::report::{self, Measured};
use super::rows::{self, ABLATED, ABLATIONS};

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

pub fn is_application(result: &Measured) -> bool {
    rows::is_application(&result.row.name)
}

/// Linux's cost divided by Tessera's.
pub fn speed(result: &Measured) -> Option<f64> {
    result.ratio().map(f64::recip)
}

/// The same, of the instructions outside the programs.
pub fn speed_outside(result: &Measured) -> Option<f64> {
    Some(result.linux?.outside? / result.tessera.outside?)
}

/// A line for each group that has rows.
pub fn means(results: &[Measured]) -> String {
    let starts = |prefix: &'static str| move |it: &&Measured| it.row.name.starts_with(prefix);
    let speeds = |prefix| Vec::from_iter(results.iter().filter(starts(prefix)).filter_map(speed));
    let applications = || results.iter().filter(|it| is_application(it));
    let mut text = String::new();
    for (name, values, target) in [
        ("lmbench", speeds("lmbench/"), Some(1.3)),
        ("lmbench, latencies", speeds("lmbench/lat_"), Some(1.5)),
        (
            "applications, outside the program",
            applications().filter_map(speed_outside).collect(),
            Some(1.3),
        ),
        ("applications, in all", applications().filter_map(speed).collect(), None),
    ] {
        let Some(least) = values.iter().copied().reduce(f64::min) else { continue };
        let (mean, count) = (geometric_mean(&values), values.len());
        let verdict =
            target.map(|it| format!(" ({it}: {})", if mean >= it { "met" } else { "missed" }));
        text += &format!(
            "{name}: Linux takes {mean:.2} times as many{}, as a geometric mean of {count} rows, and {least:.2} at least\n",
            verdict.unwrap_or_default()
        );
    }
    for kind in ["guest/one-vcpu", "guest/two-vcpus"] {
        if let values @ [_, ..] = &speeds(kind)[..] {
            let (overhead, count) = ((geometric_mean(values).recip() - 1.0) * 100.0, values.len());
            text += &format!(
                "{kind}: {overhead:+.2}% as a geometric mean of {count} rows; traps are exits\n"
            );
        }
    }
    text
}

/// Each build's instructions as a multiple of the whole system's, if all were measured.
pub fn ablations(results: &[Measured]) -> Option<String> {
    let cost = |build: &str, name: &str| {
        let row = results.iter().find(|it| it.row.name == format!("ablation/{build}/{name}"));
        row.map(|it| it.tessera.instructions)
    };
    let mut lines = vec![<[String; ABLATIONS.len() + 1]>::default()];
    lines[0][1..].clone_from_slice(&ABLATIONS.map(|it| it.0.to_owned()));
    for (name, _) in ABLATED {
        let whole = cost(ABLATIONS[0].0, name)?;
        let mut cells = vec![name.to_owned(), report::grouped(whole)];
        for (build, _) in &ABLATIONS[1..] {
            cells.push(format!("{:.2}", cost(build, name)? / whole));
        }
        lines.push(cells.try_into().ok()?);
    }
    Some(format!("\n{}", report::align(&lines)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_and_the_same_loss_cancel() {
        assert!((geometric_mean(&[4.0, 0.25, 8.0]) - 2.0).abs() < 1e-9);
    }
}
