//! Virtual machines and their channels.

use super::*;

const SECOND: &str = "[services.second.machine]\nmemory = \"64M\"\n";

#[test]
fn a_machine_brings_its_feature_its_routes_and_the_hub() {
    let layout = extend("vehicle", "", "").unwrap();
    assert!(layout.features.contains("virtual-machines") && layout.domains[2].name == "fifo");
    let wanted = [
        "drivers.disks in drivers",
        "drivers.links in drivers",
        "init.recovery in init",
        "fifo.fifos in fifo",
    ];
    assert_eq!(routes(&layout, "infotainment"), wanted);
    let readers = layout.domains.iter().filter(|it| it.grants.contains(Grants::CONSOLE));
    assert_eq!(Vec::from_iter(readers.map(|it| &*it.name)), ["infotainment"]);
}

#[test]
fn a_wrong_machine_or_channel_is_refused_with_its_cause() {
    let channel =
        |ends: &str, rest: &str| format!("{SECOND}[channels.new]\nbetween = [{ends}]\n{rest}");
    for (text, cause) in [
        ("[services.second.machine]".to_owned(), "needs `memory`"),
        ("[services.second.machine]\nmemory = \"3M\"".to_owned(), "even number of MiB"),
        (format!("{SECOND}cores = 9"), "`cores` is from 1 to 8"),
        (format!("{SECOND}priority = 120"), "`priority` is from 1 to 111"),
        (format!("{SECOND}console = true"), "cannot share the console"),
        (format!("{SECOND}disks = [1]"), "cannot share a disk"),
        (format!("{SECOND}link = 0"), "cannot share a link"),
        (format!("{SECOND}cell = \"missing.c\""), "there is no"),
        (format!("{SECOND}cell = \"my.toml\"\ncommand = [\"sh\"]"), "a cell has no"),
        (format!("{SECOND}[services.second]\nclass = \"ic1\""), "alone at ic2"),
        ("[services.infotainment]\ndevices = [\"pci:1b36:0010\"]".to_owned(), "up to 192M"),
        (channel("\"second\", \"dashbord\"", "port = 2\nsize = 8"), "did you mean `dashboard`"),
        (channel("\"second\", \"dashboard\"", "port = 1\nsize = 8"), "the port 1"),
        (channel("\"second\", \"dashboard\"", "port = 2\nsize = 0"), "`size` is from 1"),
    ] {
        assert_refused(extend("vehicle", &text, ""), &[".toml:", cause]);
    }
    assert_refused(extend("phone", &format!("{SECOND}link = 0"), ""), &["net takes every link"]);
    assert_refused(extend("vehicle", "", "--without monitor"), &["needs `monitor`"]);
}
