//! Damaged system files.

use tessera_abi::bundle::MAX_ROUTES;
use tessera_abi::layout::{MAX_DOMAINS, MAX_IC1_DOMAINS};
use tessera_mutator::fuzz;

use super::*;

const EXTENSION: &str = r#"format = 1
extends = "strict"
features = ["extra"]
without = ["kernel-paging"]
programs = [["/bin/sh", "-c", "true"]]
[root]
packages = ["bash"]
add = ["my.toml:/etc/my.toml"]
[shim]
uses = ["probe.echo"]
[services.probe]
class = "ic1"
restart = "stop"
serves = ["echo"]
grants = ["power", "delegate"]
devices = ["pci:1234:11e8@00:03.0", "dt:arm,pl061@9030000"]
dma = "2M"
[services.disks]
devices = ["pci:class:010802"]
dma = "32M"
linux = { config = ["BLK_DEV_NVME", "NR_CPUS=1"], parameters = "quiet" }
[services.fast]
twin-of = "disks"
[services.fs]
channels = ["fast.disks"]
[[power.clusters]]
cores = [0, 1]
capacity = 400
points = [{ megahertz = 600, milliwatts = 45 }]
"#;

fn assert_sound(layout: &Layout) {
    let domains = &layout.domains;
    assert!((2..=MAX_DOMAINS).contains(&domains.len()) && domains[0].class == Class::Ic0);
    let slots = domains.iter().filter(|it| it.class == Class::Ic1).map(|it| usize::from(it.slot));
    let slots = Vec::from_iter(slots);
    assert!(slots.iter().all(|slot| (1..=MAX_IC1_DOMAINS).contains(slot)));
    assert_eq!(BTreeSet::from_iter(&slots).len(), slots.len());
    for Domain { routes, .. } in domains {
        assert!(routes.len() <= MAX_ROUTES && routes.iter().all(|it| it.domain < domains.len()));
    }
    assert!(layout.devices.iter().all(|rule| (rule.domain as usize) < domains.len()));
    assert_eq!(layout.details().matches("\n  routes:").count(), domains.len());
}

#[test]
fn a_system_file_gives_a_sound_layout_or_an_error_that_names_a_file() {
    let strict = fs::read_to_string(locate("strict", Path::new("")).unwrap()).unwrap();
    let phone = fs::read_to_string(locate("phone", Path::new("")).unwrap()).unwrap();
    let phone = phone.replace("strict.toml", "strict");
    let samples = [EXTENSION, EXTENSION, &strict, &phone];
    samples.iter().for_each(|sample| assert_sound(&resolve(sample, "").unwrap()));
    fuzz(100, |mutator| {
        let outcome = resolve(&mutator.text(&samples), "");
        match &outcome {
            Ok(layout) => assert_sound(layout),
            Err(error) => assert!(error.contains(".toml"), "{error}"),
        }
        outcome.is_ok()
    });
}
