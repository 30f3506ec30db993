//! Damaged Kconfig files, and expressions.

use tessera_mutator::fuzz;

use super::expression::tokens;
use super::*;

const FILE: &str = r#"menu "Drivers"
	visible if B
	depends on !C
config A
	tristate "An A" if B || (C && D != "x y")
	depends on $(cc-option,-a) && \
		N >= 4
	select C if !B
	help
	  config NOT_ONE

config B
	def_bool y if A
if A
menuconfig D
	string "A D"
endif
endmenu
source "Other"
"#;

#[test]
fn any_file_is_refused_or_can_be_searched() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Other"), "config C\n\tbool \"A C\"\n").unwrap();
    fuzz(200, |mutator| {
        let text = mutator.rough_text(&[FILE, "source \"Kconfig\"\nchoice\nendchoice\n"]);
        fs::write(folder.path().join("Kconfig"), text).unwrap();
        let Ok(kconfig) = Kconfig::read(folder.path()) else { return false };
        let set = values(&mutator.text(&["CONFIG_N=4\n# CONFIG_C is not set\nCONFIG_B=y\n"]));
        for symbol in ["A", "B", "C", "D", "é"] {
            match kconfig.needs(symbol, &set, &set) {
                Ok(needed) => assert!(needed.iter().all(|it| kconfig.has(it)), "{needed:?}"),
                Err(sentence) => assert!(sentence.starts_with(symbol), "{sentence}"),
            }
            assert!(kconfig.nearest(symbol).iter().all(|it| kconfig.has(it)));
        }
        true
    });
}

#[test]
fn an_expression_loses_no_character_to_its_tokens() {
    let set = values("CONFIG_A=y\nCONFIG_N=4\n");
    fuzz(1000, |mutator| {
        let line = mutator.text(&["A && !(B || N <= 3)", "$(a,(b)) || 'x' != \"y\\\"\""]);
        let (tokens, solid) = (tokens(&line), |text: &str| text.replace(char::is_whitespace, ""));
        assert!(solid(&line).starts_with(&solid(&tokens.concat())));
        assert!(line.contains('#') || solid(&line) == solid(&tokens.concat()));
        Expression::parse(&tokens).holds(&set)
    });
}
