//! What symbols need, and what is said when they cannot have it.

use anyhow::Result;

use super::{assert_fails, tree};
use crate::board::Arch;
use crate::linux::Setting;
use crate::linux::configure::solve;
use crate::linux::kconfig::{self, Kconfig};
use crate::system::At;

const TOP: &str = r#"
source "arch/$(SRCARCH)/Kconfig"
config COMPILE_TEST
	bool "Compile all"
config MODULES
	bool "Modules"
menuconfig SCSI
	tristate "SCSI" # a comment
	depends on PCI && \
		   !OLD
	select HELPER if PCI
	help
	  config NOT_A_SYMBOL

	  if this were read, a block would stay open
config BLK_DEV_SD
	tristate "Disks"
	depends on SCSI
config HELPER
	tristate
menu "Network"
	depends on NET
if VENDOR
config E1000E
	tristate "Intel (e1000e) #1"
	depends on PCI && (CLOCK || !CLOCK) && $(cc-option,-x (y))
endif
comment "Needs more"
	depends on MMU
config VENDOR
	bool "Vendor" if EXPERT
endmenu
config NET
	bool "Net"
config EXPERT
	bool "Expert"
config GLUE
	def_bool y
	depends on SCSI=y
config EITHER
	bool "Either"
	depends on X86 || E1000E || GLUE
config DRM
	bool "DRM"
	depends on MMU
config DRM_CARD
	bool "Card"
	depends on DRM
config SOC_UART
	bool "UART"
	depends on ARCH_SOC || COMPILE_TEST
config LOOP_A
	bool "A"
	depends on LOOP_B
config LOOP_B
	bool "B"
	depends on LOOP_A
config NAME
	string "Name"
"#;
const ARCH: &str =
    "config PCI\n\tdef_bool y\nconfig MMU\n\tdef_bool n\nconfig TESSERA_X86_64\n\tbool \"x86\"\n";

fn kconfig() -> Kconfig {
    Kconfig::read(tree(&[("Kconfig", TOP), ("arch/tessera/Kconfig", ARCH)]).path()).unwrap()
}

fn needs(symbol: &str, asked: &str) -> Result<String, String> {
    let needed =
        kconfig().needs(symbol, &kconfig::values("CONFIG_PCI=y"), &kconfig::values(asked))?;
    Ok(Vec::from_iter(needed).join(" "))
}

/// Solves against a `conf` that gives `answers` in turn. Returns what it was asked last.
fn solved(settings: &[&str], answers: &[&str]) -> Result<String> {
    let at = |(line, text): (_, &&str)| At {
        value: text.parse().unwrap(),
        origin: format!("s.toml:{line}"),
    };
    let settings: Vec<_> = (1..).zip(settings).map(at).collect();
    let (mut answers, mut last) = (answers.iter(), String::new());
    solve(&kconfig(), Arch::Aarch64, "", &settings, |asked| {
        last = asked.split_whitespace().collect::<Vec<_>>().join(" ").replace("CONFIG_", "");
        Ok(answers.next().unwrap().split(' ').map(|it| format!("CONFIG_{it}\n")).collect())
    })?;
    assert_eq!(answers.next(), None);
    Ok(last)
}

#[test]
fn a_setting_may_be_spelt_as_in_a_config_file() {
    for text in ["E1000E", "CONFIG_E1000E", "CONFIG_E1000E=m", " E1000E = Y "] {
        assert_eq!(text.parse::<Setting>().unwrap().to_string(), "E1000E=y");
    }
    for text in ["", "CONFIG_", "A=", "=y", "A B", "A=y\nCONFIG_B=y"] {
        assert!(text.parse::<Setting>().is_err(), "{text}");
    }
}

#[test]
fn menus_conditions_and_prompts_are_all_needed() {
    assert_eq!(needs("SCSI", "").unwrap(), "");
    assert_eq!(needs("E1000E", "").unwrap(), "EXPERT NET VENDOR");
}

#[test]
fn the_alternative_that_turns_on_least_is_taken() {
    assert_eq!(needs("EITHER", "").unwrap(), "SCSI");
    assert_eq!(needs("EITHER", "# CONFIG_SCSI is not set").unwrap(), "E1000E EXPERT NET VENDOR");
}

#[test]
fn an_obstacle_is_named() {
    for (symbol, expected) in [
        ("DRM_CARD", "DRM_CARD depends on DRM, which depends on MMU; Linux has no MMU"),
        ("SOC_UART", "SOC_UART depends on ARCH_SOC || COMPILE_TEST, which a container cannot have"),
        ("E1000E", "E1000E depends on NET, which is set to n"),
        ("HELPER", "HELPER cannot be set by itself; name a symbol that selects it, such as SCSI"),
        ("LOOP_A", "LOOP_A depends on LOOP_B, which depends on LOOP_A"),
    ] {
        let why = needs(symbol, "CONFIG_NET=n").unwrap_err();
        assert!(why.starts_with(expected), "{why}");
    }
}

#[test]
fn what_is_needed_and_what_makes_devices_appear_come_along() {
    let answers = ["PCI=y", "PCI=y SCSI=y EITHER=y", "PCI=y SCSI=y EITHER=y BLK_DEV_SD=y"];
    assert_eq!(
        solved(&["EITHER"], &answers).unwrap(),
        "TESSERA_ARM64=y EITHER=y BLK_DEV_SD=y SCSI=y"
    );
    let asked = solved(&["BLK_DEV_SD", "SCSI", "BLK_DEV_SD=n"], &["PCI=y SCSI=y"]);
    assert_eq!(asked.unwrap(), "TESSERA_ARM64=y BLK_DEV_SD=n SCSI=y");
}

#[test]
fn a_string_gets_its_quotes() {
    assert_eq!(solved(&["NAME=a"], &["NAME=\"a\""]).unwrap(), "TESSERA_ARM64=y NAME=\"a\"");
    assert_fails(solved(&["NAME=a"], &["NAME=\"b\""]), "does not take NAME=\"a\"");
}

#[test]
fn a_setting_that_cannot_be_had_is_refused_at_its_line() {
    for (setting, expected) in [
        ("E1000F", "s.toml:2: Linux has no symbol `E1000F`; did you mean `E1000E`?"),
        ("e1000e", "did you mean `E1000E`?"),
        ("sd", "did you mean `BLK_DEV_SD`?"),
        ("NOT_A_SYMBOL", "the Makefile beside a driver's source names its symbol"),
        ("TESSERA_X86_64", "s.toml:2: TESSERA_X86_64 follows from the board"),
        ("MODULES", "s.toml:2: a container has no loadable modules"),
    ] {
        assert_fails(solved(&["NET", setting], &[]), expected);
    }
    let on = ["PCI=y SCSI=y HELPER=y BLK_DEV_SD=y"];
    assert_fails(solved(&["SCSI", "DRM"], &on), "s.toml:2: DRM depends on MMU");
    assert_fails(
        solved(&["HELPER=n"], &on),
        "s.toml:1: HELPER cannot be turned off: it is selected by SCSI",
    );
}
