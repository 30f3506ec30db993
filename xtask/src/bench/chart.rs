//! The ratios to Linux, as bars in an SVG file.

use super::report::Measured;
use super::summary::{is_application, speed, speed_outside};

const ROW: usize = 17;
const WIDTH: usize = 760;
/// Where a ratio of 1 lies, and how far each doubling goes from there.
const ORIGIN: f64 = 290.0;
const DOUBLING: f64 = 130.0;

fn place(ratio: f64) -> f64 {
    ORIGIN + ratio.log2().clamp(-0.9, 3.2) * DOUBLING
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// Names and ratios, under a heading.
type Group<'a> = (&'static str, Vec<(&'a str, f64)>);

fn groups(results: &[Measured]) -> Vec<Group<'_>> {
    let bars = |keep: fn(&Measured) -> bool, ratio: fn(&Measured) -> Option<f64>| {
        let rows = results.iter().filter(|it| keep(it));
        Vec::from_iter(
            rows.filter_map(|it| Some((it.row.name.trim_start_matches("lmbench/"), ratio(it)?))),
        )
    };
    let mut groups = vec![
        ("LMbench", bars(|it| it.row.name.starts_with("lmbench/"), speed)),
        ("Applications, outside the program", bars(is_application, speed_outside)),
        ("Applications, in all", bars(is_application, speed)),
    ];
    groups.retain(|group| !group.1.is_empty());
    if groups.is_empty() {
        groups.push(("Rows", bars(|_| true, speed)));
    }
    groups
}

/// It shows LMbench and the applications, or else whatever was measured.
pub fn draw(results: &[Measured], subject: &str) -> String {
    let (mut body, mut y) = (String::new(), 3 * ROW);
    for (heading, bars) in groups(results) {
        y += ROW * 3 / 2;
        body += &format!("<text x='10' y='{y}' font-weight='bold'>{heading}</text>\n");
        for (name, ratio) in bars.into_iter().filter(|bar| bar.1.is_normal()) {
            y += ROW;
            let (left, right) = (place(ratio).min(ORIGIN), place(ratio).max(ORIGIN));
            let colour = if ratio < 1.0 { "#c8553d" } else { "#2a7f62" };
            body += &format!(
                "<text x='20' y='{y}'>{name}</text><rect x='{left:.1}' y='{}' width='{:.1}' height='12' fill='{colour}'/>\
                 <text x='{:.1}' y='{y}'>{ratio:.2}</text>\n",
                y - 10,
                right - left,
                right + 5.0
            );
        }
    }
    let line = |ratio: f64| {
        let (x, top) = (place(ratio), 3 * ROW);
        let colour = if ratio == 1.0 { "#333" } else { "#ddd" };
        format!(
            "<path d='M{x} {}V{}' stroke='{colour}'/><text x='{x}' y='{top}' text-anchor='middle'>{ratio}×</text>\n",
            top + 5,
            y + 5
        )
    };
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' width='{WIDTH}' font-family='sans-serif' font-size='12'>\n\
         <rect width='{WIDTH}' height='{height}' fill='white'/>\n\
         <text x='10' y='22' font-size='14' font-weight='bold'>Linux's instructions divided by Tessera's: {}</text>\n{}{body}</svg>\n",
        escape(subject),
        [1.0, 2.0, 4.0, 8.0].map(line).concat(),
        height = y + ROW
    )
}
