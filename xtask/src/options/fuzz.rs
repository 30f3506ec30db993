//! Damaged values of options.

use clap::Parser;
use tessera_mutator::fuzz;

use super::Options;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

#[test]
fn a_value_is_taken_or_refused_with_its_option_named() {
    let samples = [
        ("--mem", "512M"),
        ("--smp", "4"),
        ("--timeout", "1.5"),
        ("--forward", "8080:80"),
        ("--place", "fs=ic2"),
        ("--add", "a:b:/c"),
        ("--env", "A=b"),
    ];
    fuzz(200, |mutator| {
        let (option, value) = *mutator.pick(&samples);
        let argument = format!("{option}={}", mutator.text(&[value]));
        let outcome = Arguments::try_parse_from(["xtask", &argument]).map_err(|it| it.to_string());
        assert!(outcome.as_ref().err().is_none_or(|error| error.contains(option)));
        outcome.is_ok()
    });
}
