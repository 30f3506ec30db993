//! Systems that have no shim: the router's keys, and the TEE's.

use super::*;

#[test]
fn the_router_and_the_tee_have_only_user_mode_services() {
    for (base, start) in [("router", "IC0 carrier; IC1 none"), ("tee", "IC0 none; IC1 none")] {
        assert!(extend(base, "", "").unwrap().to_string().starts_with(start));
    }
    assert_refused(extend("router", "abi = \"linux\"", ""), &["my.toml:3", "differs"]);
    assert_refused(extend("router", "[shim]", ""), &["my.toml:3", "[shim] needs"]);
    assert_refused(extend("phone", "[posix]", ""), &["my.toml:3", "[posix] needs"]);
}

#[test]
fn a_load_address_follows_the_ram_unless_it_is_given() {
    let ram = "[tee]\nram = { start = 0x3000_0000, size = \"6M\" }\n";
    let address =
        |rest| extend("tee", &format!("{ram}{rest}"), "").map(|it| it.tee.unwrap().load_address);
    assert_eq!(address(""), Ok(0x3000_0000));
    assert_eq!(address("load-address = 0x3000_5000"), Ok(0x3000_5000));
    assert!(address("load-address = 0x3060_0000").unwrap_err().contains("not in `ram`"));
}

#[test]
fn a_wrong_tee_is_refused_with_its_cause() {
    let application = |uuid| format!("[services.sealer]\nuuid = \"{uuid}\"");
    for (text, cause) in [
        (
            "[tee]\nram = { start = 0x0e10_0001, size = \"4M\" }",
            "not the physical address of a page",
        ),
        ("[tee]\nram = { start = 0x0e10_0000, size = \"4000\" }", "multiple of \"4K\""),
        ("[tee]\nshared-memory = { start = 0x0e40_0000, size = \"4M\" }", "overlaps `ram`"),
        ("[tee]\nuart = { start = 0x0e10_0000, hertz = 24_000_000 }", "lies in `ram`"),
        ("[tee]\nkey = { registers = 0x0e10_0040 }", "overlap memory"),
        ("[tee]\nkey = { file = \"missing\" }", "cannot read"),
        ("[tee]\nkey = { file = \"my.toml\" }", "neither 32 bytes"),
        ("[tee]\nkey = \"driver\"", "your own server"),
        ("[services.vault]\nclass = \"ic1\"", "no watchpoints"),
        ("[services.tee]\nrestart = \"restart\"", "answers the normal world"),
        (&application("6d1c2f0a"), "not a UUID"),
        (&application("6d1c2f0a-83b4-4e57-9c21-5f0e7a44b801"), "has the `uuid` of keystore"),
    ] {
        assert_refused(extend("tee", text, ""), &[".toml:", cause]);
    }
    assert_refused(extend("tee", "", "--board pc"), &["only virt"]);
    let stray = probe("stray", "ic2", "registers = { start = 0x0900_0000, size = \"4K\" }");
    assert_refused(extend("phone", &stray, ""), &["my.toml:6", "[tee] table"]);
}
