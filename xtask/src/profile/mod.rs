//! `cargo xtask profile`: where a command's instructions go, and which calls it causes.

mod symbols;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tessera_abi::bundle::interface_id;
use tessera_abi::call::LIFECYCLE;

use self::symbols::{Domains, Pages};
use crate::image::Programs;
use crate::options::{Kernel, Options};
use crate::root::Root;
use crate::system::Layout;
use crate::tools::probe;
use crate::{cargo, host, run};

const APPLICATION: &str = "application";
/// How many functions the summary lists.
const TOP: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write the flame graph, as SVG; the stacks go beside it, in FILE.folded
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Instructions from one sample to the next
    #[arg(long, value_name = "N", default_value_t = 10_007, value_parser = clap::value_parser!(u64).range(100..))]
    period: u64,
    #[command(flatten)]
    options: Options,
}

type Tally<K> = BTreeMap<K, u64>;

/// What the probe wrote.
#[derive(Debug, Default, PartialEq)]
struct Record {
    /// The domain at IC2, a program's page, and addresses from the innermost out.
    stacks: Tally<(usize, u32, Vec<u64>)>,
    /// By domain and interface.
    calls: Tally<(usize, u32)>,
}

impl Record {
    fn parse(text: &str) -> Result<Self> {
        let mut record = Self::default();
        // A QEMU that is killed may leave half a line.
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let mut words = line.split_whitespace();
            let kind = words.next();
            let numbers =
                words.map(|it| u64::from_str_radix(it, 16)).collect::<Result<Vec<_>, _>>()?;
            match (kind, &numbers[..]) {
                (Some("calls"), &[domain, interface, count]) => {
                    *record.calls.entry((domain as usize, interface as u32)).or_default() += count;
                }
                (Some("stack"), [domain, page, addresses @ ..]) if !addresses.is_empty() => {
                    *record
                        .stacks
                        .entry((*domain as usize, *page as u32, addresses.into()))
                        .or_default() += 1;
                }
                _ => bail!("the probe wrote `{}`", line.trim_end()),
            }
        }
        Ok(record)
    }
}

#[derive(Default)]
struct Profile {
    /// Frames from the outermost in, with `;` between them.
    stacks: Tally<String>,
    layers: Tally<String>,
    functions: Tally<String>,
}

impl Profile {
    fn new(record: &Record, domains: &Domains, pages: &Pages, period: u64) -> Self {
        let mut profile = Self::default();
        for ((at_ic2, page, addresses), samples) in &record.stacks {
            let in_system = addresses.iter().rev().flat_map(|&it| domains.frames(it, *at_ic2));
            let mut frames =
                Vec::from_iter(in_system.map(|(layer, name)| (layer, name.replace(';', ","))));
            if *page != 0 || frames.is_empty() {
                let (file, function) =
                    pages.place(*page, addresses[0]).unwrap_or(("(no file)", None));
                let within = function.map(|function| format!("{file}: {function}"));
                frames = [file.to_owned()]
                    .into_iter()
                    .chain(within)
                    .map(|it| (APPLICATION, it))
                    .collect();
            }
            let ((layer, function), instructions) = (&frames[frames.len() - 1], samples * period);
            *profile.layers.entry((*layer).to_owned()).or_default() += instructions;
            *profile.functions.entry(format!("{function} [{layer}]")).or_default() += instructions;
            let top = if *layer == APPLICATION { APPLICATION } else { "system" };
            let stack = frames
                .iter()
                .fold(top.to_owned(), |all, (layer, name)| format!("{all};{name} [{layer}]"));
            *profile.stacks.entry(stack).or_default() += instructions;
        }
        profile
    }
}

/// The largest `most` entries, each with its share.
fn table(heading: &str, tally: &Tally<String>, most: usize) -> String {
    let (mut rows, total) = (Vec::from_iter(tally), tally.values().sum::<u64>());
    rows.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let line = |(name, &count): (&String, &u64)| {
        format!("{count:>14} {:>5.1}%  {name}\n", count as f64 * 100.0 / total as f64)
    };
    format!(
        "\n{total:>14}         {heading}\n{}",
        String::from_iter(rows.into_iter().take(most).map(line))
    )
}

fn name_calls(record: &Record, layout: &Layout) -> Tally<String> {
    let name = |(&(domain, id), &count): (&(usize, u32), &u64)| {
        let routed = layout.domains.iter().flat_map(|it| &it.routes).map(|it| &it.interface);
        let known = layout.served.iter().chain(routed).find(|it| interface_id(it) == id);
        let other =
            || if id == LIFECYCLE { "(start of a thread)".to_owned() } else { format!("{id:#x}") };
        (
            format!("{} [{}]", known.cloned().unwrap_or_else(other), layout.domains[domain].name),
            count,
        )
    };
    record.calls.iter().map(name).collect()
}

/// Returns the command's status. Its output is left as it is, so the summary goes to standard error.
pub fn command(Arguments { out, period, options }: &Arguments) -> Result<u8> {
    let (layout, arch) = (Layout::resolve(&options.system)?, options.system.board.arch());
    ensure!(
        options.machine.image.is_none() && !options.machine.gdb,
        "profile takes neither --image nor --gdb"
    );
    ensure!(options.machine.kernel == Kernel::Tessera, "profile needs --kernel tessera");
    ensure!(
        layout.tee.is_none() && layout.machines().next().is_none(),
        "profile cannot tell the system {} from the Linux beside it",
        layout.name
    );
    let out =
        out.clone().map_or_else(|| cargo::output_folder().map(|it| it.join("profile.svg")), Ok)?;
    let cannot_write = || format!("cannot write {}", out.display());
    fs::File::options().append(true).create(true).open(&out).with_context(cannot_write)?;

    let programs = Programs::build(arch, &layout)?;
    let (domains, samples) = (Domains::new(&layout, &programs)?, tempfile::NamedTempFile::new()?);
    let mut arguments =
        vec![format!("samples={}", run::escape(samples.path())), format!("period={period}")];
    arguments
        .extend(domains.entries().map(|(domain, address)| format!("entry={domain:x}:{address:x}")));
    let mut options = options.clone();
    probe::attach(&mut options.machine, &arguments)?;
    let status = run::command(&options)?;

    let record = Record::parse(&fs::read_to_string(&samples)?)?;
    ensure!(
        !record.stacks.is_empty(),
        "there are no samples; QEMU must be 10 or later, with plugins"
    );
    let mut contents = layout.contents.clone();
    contents.extend(options.contents);
    let wanted = BTreeSet::from_iter(record.stacks.keys().map(|it| it.1));
    let pages = Pages::find(&Root::assemble(arch, &contents, layout.abi)?.tree, &wanted)?;
    let profile = Profile::new(&record, &domains, &pages, *period);

    let folded =
        String::from_iter(profile.stacks.iter().map(|(stack, count)| format!("{stack} {count}\n")));
    let (mut style, mut graph) = (inferno::flamegraph::Options::default(), Vec::new());
    style.title = format!("{} on {}", layout.name, options.system.board);
    (style.count_name, style.hash) = ("instructions".into(), true);
    inferno::flamegraph::from_lines(&mut style, folded.lines(), &mut graph)?;
    fs::write(&out, graph)
        .and_then(|()| fs::write(out.with_added_extension("folded"), folded))
        .with_context(cannot_write)?;
    eprintln!(
        "{}{}{}",
        table("instructions, by layer", &profile.layers, usize::MAX),
        table("instructions, by function", &profile.functions, TOP),
        table("RPCs, by interface", &name_calls(&record, &layout), usize::MAX)
    );
    host::note(format_args!("the flame graph is {}", out.display()));
    Ok(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_add_up_and_half_a_line_is_left_out() {
        let record =
            Record::parse("stack 3 0 1f 2\ncalls 2 a 10\nstack 3 0 1f 2\ncalls 2 a 1\ncalls 2")
                .unwrap();
        assert_eq!(record.stacks, [((3, 0, vec![31, 2]), 2)].into());
        assert_eq!(record.calls, [((2, 10), 17)].into());
        assert!(Record::parse("stack 1 2\n").is_err());
    }
}
