mod fuzz;
mod machines;
mod without_shim;

use std::fs;

use clap::Parser;
use serde_json::json;

use super::*;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    system: SystemOptions,
}

/// Resolves the system file `text`, in a workspace that has the standard images and one more.
fn resolve(text: &str, arguments: &str) -> Result<Layout, String> {
    let images = [
        "init",
        "proc",
        "mem",
        "fs",
        "tty",
        "net",
        "power",
        "sysv",
        "devmgr",
        "iommu",
        "drivers",
        "fs-mem",
        "drivers-net",
        "probe",
        "nvme-twin",
        "steward",
        "vmm",
        "fifo",
        "dashboard",
    ];
    let secure = ["key", "vault", "tee", "keystore", "sealer"]
        .map(|name| json!({"name": name, "kind": ["bin"]}));
    let targets = images.map(|name| json!({"name": name, "kind": ["bin"]}));
    let package = json!([
        {"name": SERVICES, "features": {"extra": []}, "targets": targets, "metadata": null},
        {"name": "tessera-tee-images", "features": {}, "targets": secure, "metadata": null},
        {"name": "tessera-linux-base", "features": {}, "targets": [{"name": "linux", "kind": ["bin"]}], "metadata": null},
    ]);
    let packages: Vec<cargo::Package> = serde_json::from_value(package).unwrap();
    let options =
        Arguments::parse_from(["xtask"].into_iter().chain(arguments.split_whitespace())).system;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my.toml");
    fs::write(&path, text).unwrap();
    file::load(&path)
        .and_then(|system| layout::resolve("my".into(), system, &options, &packages))
        .map_err(|error| format!("{error:#}").replace(&format!("{}/", folder.path().display()), ""))
}

/// The first line of `rest` is line 3.
fn extend(base: &str, rest: &str, arguments: &str) -> Result<Layout, String> {
    resolve(&format!("format = 1\nextends = \"{base}\"\n{rest}"), arguments)
}

fn routes(layout: &Layout, name: &str) -> Vec<String> {
    let domain = layout.domains.iter().find(|domain| domain.name == name).unwrap();
    let describe =
        |r: &Route| format!("{}.{} in {}", r.server, r.interface, layout.domains[r.domain].name);
    domain.routes.iter().map(describe).collect()
}

fn probe(name: &str, class: &str, rest: &str) -> String {
    format!("[services.{name}]\nclass = \"{class}\"\nimage = \"probe\"\n{rest}\n")
}

#[track_caller]
fn assert_refused(result: Result<Layout, String>, parts: &[&str]) {
    let message = result.unwrap_err();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn phone_coalesces_fs_and_mem_where_mem_would_start() {
    let layout = extend("phone", "", "").unwrap();
    let order: Vec<_> =
        layout.domains.iter().map(|d| (&*d.name, &*d.image, d.class as u8, d.slot)).collect();
    let (core, init) = (("core", "tessera", 0, 0), ("init", "init", 2, 0));
    assert_eq!(
        order,
        [
            core,
            init,
            ("fs+mem", "fs-mem", 1, 1),
            ("tty", "tty", 2, 0),
            ("proc", "proc", 1, 2),
            ("devmgr", "devmgr", 2, 0),
            ("iommu", "iommu", 2, 0),
            ("drivers+net", "drivers-net", 1, 3),
            ("power", "power", 2, 0),
            ("sysv", "sysv", 2, 0)
        ]
    );
    assert!(layout.domains[2].grants.contains(Grants::MEMORY | Grants::PAGE_CACHE));
    assert!(!routes(&layout, "fs+mem").iter().any(|route| route.ends_with("in fs+mem")));
    assert!(routes(&layout, "core").contains(&"mem.faults in fs+mem".to_owned()));
    assert_eq!(routes(&layout, "init"), ["shim.linux in core", "devmgr.container-ends in devmgr"]);
}

#[test]
fn the_file_applies_first_then_features_then_placements() {
    let shown = |base, arguments| extend(base, "", arguments).unwrap().to_string();
    assert_eq!(
        shown("strict", ""),
        "IC0 shim; IC1 none; IC2 init, mem, tty, fs, proc, devmgr, iommu, drivers, net, power, sysv; features kernel-paging, monitor"
    );
    assert_eq!(
        shown("strict", "--features coalesce-fs-mm,extra --without kernel-paging --place mem=ic1"),
        "IC0 shim; IC1 fs+mem; IC2 init, tty, proc, devmgr, iommu, drivers, net, power, sysv; features coalesce-fs-mm, extra, monitor"
    );
    assert_eq!(
        shown("phone", "--no-default-features --place fs=ic2"),
        "IC0 shim; IC1 mem, proc, drivers+net; IC2 init, tty, fs, devmgr, iommu, power, sysv; features none"
    );
}

#[test]
fn conflicts_are_refused_by_name() {
    let phone = |arguments| extend("phone", "", arguments);
    assert_refused(
        phone("--without coalesce-fs-mm"),
        &["`shared-page-cache` needs `coalesce-fs-mm`"],
    );
    assert_refused(phone("--features monitor-traps --without monitor"), &["needs `monitor`"]);
    assert_refused(phone("--features monitor-traps --board pc"), &["needs Arm's EL2"]);
    assert_refused(phone("--features extra --without extra"), &["`extra` is in both"]);
    assert_refused(
        phone("--place fs=ic1 --place mem=ic2"),
        &["fs=ic1 conflicts with --place mem=ic2"],
    );
    assert_refused(phone("--place tyt=ic1"), &["did you mean `tty`?"]);
    assert_refused(phone("--features kernel-pagin"), &["did you mean `kernel-paging`?"]);
    let split = "[services.fs]\nclass = \"ic2\"";
    assert_refused(extend("phone", split, ""), &["my.toml:4", "coalesced with fs"]);
    assert_eq!(extend("phone", split, "--place fs=ic2").unwrap().domains[2].class, Class::Ic2);
    assert_refused(
        extend("strict", "[services.fs]\ncoalesce = [\"mem\"]", ""),
        &["my.toml:4", "coalesce-fs-mm"],
    );
}

#[test]
fn a_route_leads_to_every_server_or_to_the_one_named() {
    let servers =
        [probe("b", "ic1", "serves = [\"echo\"]"), probe("a", "ic2", "serves = [\"echo\"]")];
    let clients =
        "[services.tty]\nuses = [\"echo\", \"b.echo\"]\n[services.init]\nuses = [\"a.echo\"]";
    let layout = extend("strict", &(servers.concat() + clients), "").unwrap();
    assert_eq!(
        routes(&layout, "tty"),
        [
            "proc.jobs in proc",
            "shim.readiness in core",
            "init.keepsakes in init",
            "b.echo in b",
            "a.echo in a"
        ]
    );
    assert_eq!(
        routes(&layout, "init"),
        ["shim.linux in core", "devmgr.container-ends in devmgr", "a.echo in a"]
    );
}

#[test]
fn init_starts_first_wherever_it_is_written() {
    let layout =
        resolve(&format!("format = 1\n{}{}", probe("a", "ic2", ""), probe("init", "ic2", "")), "");
    assert_eq!(layout.unwrap().domains[1].name, "init");
    assert_refused(resolve("format = 1", ""), &["[services.init]"]);
}

#[test]
fn a_wrong_file_is_refused_with_its_line_and_cause() {
    for (rest, line, cause) in [
        ("feature = []", 3, "unknown key `feature`; did you mean `features`?"),
        ("[services.fs]\nclas = \"ic1\"", 4, "did you mean `class`?"),
        ("[services.fs]\nclass = \"IC1\"", 4, "did you mean `ic1`?"),
        ("[services.fs]\nclass = \"ic0\"", 4, "unknown value `ic0`"),
        ("[services.fs]\ngrants = [\n\"consol\"]", 5, "did you mean `console`?"),
        ("[services.fs]\nuses = [\"sensors\"]", 4, "missing dependency: fs uses `sensors`"),
        ("[services.fs]\nuses = [\"tty.files\"]", 4, "missing dependency"),
        ("[services.fs]\nuses = \"files\"", 4, "expected a sequence"),
        ("[services.fs]\nimage = \"prob\"", 4, "did you mean `probe`?"),
        ("[services.fs]\npackage = \"nowhere\"", 4, "no package `nowhere`"),
        ("[services.fss]\nuses = []", 3, "`fss` needs a `class`"),
        ("[services.core]", 3, "cannot be named"),
        ("[root]\nadd = [\"lost:/a\"]", 4, "there is no lost"),
        ("programs = [[\"sh\"]]", 3, "absolute path"),
        ("\n[services.fs", 4, "unclosed table"),
        // These two have the same FNV-1a hash.
        ("[shim]\nserves = [\"costarring\", \"liquid\"]", 4, "same hash"),
    ] {
        assert_refused(extend("strict", rest, ""), &[&format!("my.toml:{line}: "), cause]);
    }
    assert_refused(extend("my.toml", "", ""), &["my.toml:2", "circle"]);
    assert_refused(extend("phon", "", ""), &["my.toml:2", "did you mean `phone`?"]);
    assert_refused(resolve("format = 2\nnew = 1", ""), &["my.toml:1", "format 2 is unknown"]);
    assert_refused(resolve("extends = \"phone\"", ""), &["`format = 1` is missing"]);
}

#[test]
fn seven_domains_fit_at_ic1_and_eight_do_not() {
    let probes = |count| (0..count).map(|n| probe(&format!("p{n}"), "ic1", "")).collect::<String>();
    assert_eq!(extend("phone", &probes(4), "").unwrap().domains.last().unwrap().slot, 7);
    assert_refused(extend("phone", &probes(5), ""), &["my.toml:20", "too many IC1 domains"]);
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing() {
    let plain = fs::read_to_string(locate("strict", Path::new("")).unwrap()).unwrap();
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    assert_eq!(resolve(&windows, "").unwrap().details(), resolve(&plain, "").unwrap().details());
}

#[test]
fn paths_are_relative_to_the_file_that_gives_them() {
    let folder = tempfile::tempdir().unwrap();
    let (base, top) = (folder.path().join("base/base.toml"), folder.path().join("top.toml"));
    fs::create_dir(folder.path().join("base")).unwrap();
    fs::write(&base, "format = 1\n[root]\npackages = [\"a\"]\nadd = [\"base.toml:/b\"]").unwrap();
    fs::write(&top, "format = 1\nextends = \"base/base.toml\"\n[root]\npackages = [\"b\"]")
        .unwrap();
    let contents = file::load(&top).unwrap().contents;
    assert_eq!(contents.add[0].host, base);
    assert_eq!(contents.packages, ["a", "b"]);
}

#[test]
fn the_iommu_is_alone_starts_before_other_containers_and_hears_only_devmgr() {
    for system in ["strict", "phone"] {
        let Layout { domains, devices, .. } = extend(system, "", "").unwrap();
        let first = &domains[devices.iter().map(|rule| rule.domain).min().unwrap() as usize];
        assert_eq!((&*first.name, first.class), ("iommu", Class::Ic2));
        let callers = domains.iter().filter(|it| it.routes.iter().any(|to| to.server == "iommu"));
        assert!(callers.map(|it| &it.name).eq(["devmgr"]));
    }
}

#[test]
fn devices_become_rules_for_devmgr() {
    let keys = "devices = [\"pci:8086:10D3@01:1f.7\", \"dt:my,sensor@fe001000\"]\ndma = \"6M\"";
    let layout = extend("strict", &probe("p", "ic2", keys), "").unwrap();
    let [.., pci, sensor] = layout.devices[..] else { panic!("there are too few rules") };
    assert_eq!((pci.pci_id, pci.place, pci.dma_chunks), (0x10d3_8086, 0x1ff, 3));
    assert!(sensor.is_named(b"my,sensor") && sensor.place == 0xfe00_1000);
    assert_eq!(layout.domains[pci.domain as usize].name, "p");
}

#[test]
fn a_class_may_name_its_interface_and_a_system_many_devices() {
    let with = |patterns: &[String]| {
        extend("strict", &probe("p", "ic2", &format!("devices = {patterns:?}")), "")
    };
    let layout = with(&["pci:class:0108", "pci:class:0c0330@00:02.0"].map(String::from)).unwrap();
    let [.., nvme, xhci] = layout.devices[..] else { panic!("there are too few rules") };
    assert_eq!((nvme.class, nvme.class_mask), (0x01_0800, 0xff_ff00));
    assert_eq!((xhci.class, xhci.class_mask, xhci.place), (0x0c_0330, 0xff_ffff, 0x10));
    let many: Vec<_> = (0..256).map(|product| format!("pci:1:{product:x}")).collect();
    assert!(with(&many[..200]).unwrap().devices.len() > 200);
    assert_refused(with(&many), &["at most 256"]);
}

#[test]
fn a_wrong_device_is_refused_with_its_line() {
    let with = |keys: &str| extend("strict", &probe("p", "ic2", keys), "");
    for wrong in [
        "usb:1:2",
        "pci:1af4",
        "pci:11af4:1",
        "pci:1:2@0:20.0",
        "dt:",
        "dt:a@+1",
        "pci:class:01",
        "pci:class:01080",
        "pci:class:+108",
    ] {
        assert_refused(with(&format!("devices = [\"{wrong}\"]")), &["my.toml:6", wrong]);
    }
    assert_refused(with("dma = \"2M\""), &["my.toml:6", "no `devices`"]);
    assert_refused(with("devices = [\"dt:a\"]\ndma = \"3M\""), &["my.toml:7", "even number"]);
    assert_refused(with("devices = [\"dt:a\"]\ngrants = [\"devices\"]"), &["exactly one"]);
    let twice = ["p", "q"].map(|name| probe(name, "ic2", "devices = [\"dt:a\"]")).concat();
    assert_refused(extend("strict", &twice, ""), &["my.toml:10", "p's already"]);
}

const CONTAINER: &str =
    "[services.disk]\ndevices = [\"pci:1:2\"]\ndma = \"16M\"\n[services.disk.linux]";

#[test]
fn a_linux_table_implies_the_rest_of_a_container() {
    let layout = extend("strict", CONTAINER, "").unwrap();
    let Domain { class, restart, grants, package, image, .. } = layout.domains.last().unwrap();
    assert_eq!((*class, *restart, *grants), (Class::Ic2, Restart::Restart, Grants::EVENTS));
    assert_eq!((&**package, &**image), ("tessera-linux-base", "linux"));
    assert_eq!(routes(&layout, "disk"), ["devmgr.hardware in devmgr", "shim.readiness in core"]);
    for (client, interface) in [("fs", "disks"), ("fs", "device"), ("net", "links")] {
        assert!(routes(&layout, client).contains(&format!("disk.{interface} in disk")));
    }
}

#[test]
fn an_extending_file_adds_drivers_and_replaces_parameters() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Kbuild"), "").unwrap();
    let base = folder.path().join("base.toml");
    let table = "config = [\"A\"]\nsources = [\".\"]\nparameters = \"a=1\"";
    fs::write(&base, format!("format = 1\nextends = \"strict\"\n{CONTAINER}\n{table}")).unwrap();
    let more = "[services.disk]\nlinux.config = [\"CONFIG_B=m\"]\nlinux.parameters = \"b=2\"";
    let details = extend(base.to_str().unwrap(), more, "").unwrap().details();
    let expected = format!(
        "linux: config A=y, B=y; sources {}/.; parameters \"b=2\"",
        folder.path().display()
    );
    assert!(details.contains(&expected), "{details}");
}

#[test]
fn a_wrong_container_is_refused_at_its_line() {
    for (keys, expected) in [
        ("class = \"ic1\"\nlinux = {}", "my.toml:4: disk runs Linux, so its class is ic2"),
        (
            "coalesce = [\"net\"]\nlinux = {}",
            "my.toml:5: disk runs Linux, so it cannot be coalesced",
        ),
        ("linux = {}", "my.toml:4: disk runs Linux, so [services.disk] needs `devices`, and `dma`"),
        ("linux.parameters = \"a\u{a0}b\"", "my.toml:4: `parameters` holds U+00A0"),
        ("linux.configs = []", "my.toml:4: unknown key `configs`; did you mean `config`?"),
        ("linux.config = [\"A B\"]", "my.toml:4: `A B` is not a Kconfig setting"),
        ("linux.sources = [\"edu\"]", "my.toml:4: there is no folder edu"),
        ("linux.sources = [\"my.toml\"]", "my.toml:4: my.toml is a file"),
        ("linux.sources = [\".\"]", "my.toml:4: . has no Kbuild or Makefile"),
        ("linux.parameters = \"\\u0000\"", "my.toml:4: `parameters` holds a NUL byte"),
    ] {
        assert_refused(extend("strict", &format!("[services.disk]\n{keys}"), ""), &[expected]);
    }
    let moved = extend("strict", "[services.disk.linux]", "--place disk=ic1");
    assert_refused(moved, &["--place disk=ic1: disk runs Linux"]);
}

const TWINNED: &str = "[services]\n\
    disk = { devices = [\"pci:3:4\"], dma = \"16M\", linux = {} }\n\
    [services.fast]\ntwin-of = \"disk\"\n";

#[test]
fn a_twin_starts_before_its_container_which_alone_can_call_it() {
    let layout = extend("strict", TWINNED, "").unwrap();
    let [.., twin, container] = &layout.domains[..] else { panic!() };
    assert_eq!((&*twin.name, &*twin.image, twin.class), ("fast", "nvme-twin", Class::Ic1));
    assert_eq!(routes(&layout, "fast"), ["devmgr.hardware in devmgr"]);
    assert!(routes(&layout, "fs").contains(&"fast.disks in fast".into()));
    let calls_it = |it: &&Domain| it.routes.iter().any(|route| route.interface == "nvme-twin");
    assert!(layout.domains.iter().filter(calls_it).map(|it| &it.name).eq(["disk"]));
    let config = &container.linux.as_ref().unwrap().config;
    assert!(config[0].value.to_string().contains("TESSERA_NVME_TWIN"));
    let (rule, last) = (layout.devices.last().unwrap(), layout.domains.len() as u32 - 1);
    assert_eq!((rule.domain, rule.twin_of(), rule.dma_chunks), (last - 1, Some(last), 2));
}

#[test]
fn a_wrong_twin_is_refused() {
    for (rest, cause) in [
        ("[services.b]\ntwin-of = \"dusk\"", "my.toml:8: no service `dusk` runs Linux; did you"),
        ("[services.b]\ntwin-of = \"fs\"", "no service `fs` runs Linux"),
        ("[services.b]\ntwin-of = \"disk\"", "disk has a twin already, fast"),
        ("devices = [\"pci:1:2\"]", "no `linux` or `devices` of its own"),
        ("class = \"ic2\"\ncoalesce = [\"net\"]", "cannot be coalesced"),
        ("dma = \"0M\"", "needs some `dma`"),
    ] {
        assert_refused(extend("strict", &format!("{TWINNED}{rest}"), ""), &[cause]);
    }
}

#[test]
fn only_what_restarts_is_watched_unless_the_file_says_otherwise() {
    let keys = "[services.net]\nwatchdog = \"250ms\"\nbackoff = \"off\"\ngive-up-after = 3\n\
                [services.sysv]\nwatchdog = \"2s\"";
    let described = |keys, name: &str| {
        let domains = extend("phone", keys, "").unwrap().domains;
        policy::describe(&domains.iter().find(|domain| domain.name == name).unwrap().policy)
    };
    assert_eq!(described("", "drivers+net"), "watchdog 10s; backoff 5s; give-up-after never");
    assert_eq!(described(keys, "drivers+net"), "watchdog 250ms; backoff off; give-up-after 3");
    assert!(described("", "sysv").starts_with("watchdog off"));
    assert!(described(keys, "sysv").starts_with("watchdog 2s"));
}

#[test]
fn a_wrong_restart_policy_is_refused_at_its_line() {
    for (keys, expected) in [
        ("net]\nwatchdog = \"2\"", "my.toml:4: `2` is not a period"),
        ("net]\nwatchdog = \"0s\"", "my.toml:4: `0s` is not a period"),
        ("net]\nbackoff = \"99999999999999s\"", "my.toml:4: `99999999999999s` is not a period"),
        ("net]\nwatchdog = \"5ms\"", "my.toml:4: `watchdog` is at least 20ms"),
        ("init]\nwatchdog = \"1s\"", "my.toml:4: init cannot watch itself"),
        ("net]\ngive-up-after = 0", "my.toml:4: `give-up-after` is at least 1"),
        ("sysv]\ngive-up-after = 2", "my.toml:4: `give-up-after` needs `restart = \"restart\"`"),
        (
            "net]\nwatchdog = \"1s\"\n[services.drivers]\nwatchdog = \"off\"",
            "my.toml:4: net has watchdog `1s`, but is coalesced with drivers, which has `off`",
        ),
    ] {
        assert_refused(extend("phone", &format!("[services.{keys}"), ""), &[expected]);
    }
}

#[test]
fn a_character_that_only_looks_like_syntax_is_named() {
    for (line, code) in [
        ("format =\u{a0}1", "U+00A0"),
        ("format\u{a0}= 1", "U+00A0"),
        ("extends = \u{201c}strict\u{201d}", "U+201C"),
    ] {
        let error = resolve(&format!("# \u{2014}\n{line}\n"), "").err().unwrap();
        assert!(error.starts_with("my.toml:2: ") && error.contains(code), "{error}");
    }
    let error = resolve("format = \"1\"", "").err().unwrap();
    assert!(error.ends_with("expected a whole number"), "{error}");
}

#[test]
fn a_channel_is_a_route_between_two_domains() {
    let channels_of_fs = |rest| {
        let layout = extend("strict", rest, "").unwrap();
        let fs = layout.domains.iter().find(|domain| domain.name == "fs").unwrap();
        (fs.routes.len(), fs.routes.iter().filter_map(|route| route.channel).collect::<Vec<_>>())
    };
    let (routes, none) = channels_of_fs("");
    assert!(none.is_empty());
    let twice = "[services.fs]\nchannels = [\"disks\", \"drivers.disks\"]";
    assert_eq!(channels_of_fs(twice), (routes, vec![0]));

    let crowd = (0..13).map(|n| probe(&format!("p{n}"), "ic2", "channels = [\"disks\"]"));
    for (rest, cause) in [
        ("[services.net]\nchannels = [\"links\"]", "my.toml:4: net is in one domain with drivers"),
        ("[services.fs]\nchannels = [\"linux\"]", "my.toml:4: the shim serves no channel"),
        (&crowd.collect::<String>(), "a system has at most 12 channels"),
    ] {
        assert_refused(extend("phone", rest, ""), &[cause]);
    }
}

#[test]
fn an_energy_model_is_checked() {
    let cluster = |cores: &str, points: &[(u32, u32)]| {
        let points = points.iter().map(|(f, p)| format!("{{ megahertz = {f}, milliwatts = {p} }}"));
        format!(
            "[[power.clusters]]\ncores = [{cores}]\ncapacity = 9\npoints = [{}]\n",
            list(points)
        )
    };
    let one = cluster("0, 2", &[(600, 40), (900, 70)]);
    assert_eq!(
        power::describe(&extend("phone", &one, "").unwrap().clusters[0]),
        "cores 0, 2: capacity 9; 600 MHz at 40 mW, 900 MHz at 70 mW"
    );
    for (rest, cause) in [
        (one.clone() + &cluster("2", &[(1, 1)]), "my.toml:7: core 2 is named twice"),
        (cluster("", &[(1, 1)]), "my.toml:3: a cluster has no `cores`"),
        (cluster("99", &[(1, 1)]), "there is no core 99"),
        (cluster("0", &[(9, 1), (8, 1)]), "rising frequency, but 8 follows 9"),
        (cluster("0", &[(9, 0)]), "`milliwatts` is from 1 to"),
    ] {
        assert_refused(extend("phone", &rest, ""), &[cause]);
    }
}
