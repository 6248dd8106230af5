//! The configuration file, and what `--help` says.

use std::fs;
use std::process::Command;

use serde_json::json;
use witness_tests::{Cgroup, Rig, Run, assert_fields, assert_has, the};

/// With nothing but the file to say where the ledger and the keys are.
fn configured(rig: &Rig, mut command: Command) -> Command {
    command.env_remove("WITNESS_LEDGER").env_remove("WITNESS_KEYS").arg("--config").arg(rig.path("witness.toml"));
    command
}

fn write(rig: &Rig, lines: &str) {
    fs::write(rig.path("witness.toml"), format!("ledger = 'ledger'\nkeys = 'keys'\n{lines}\n")).unwrap();
}

#[test]
fn a_file_that_was_saved_on_windows_says_all_that_flags_can() {
    let rig = Rig::default();
    let text = format!(
        "\u{feff}# Ours\r\ncgroup = ['{}']\r\nledger = \"ledger\"\r\nkeys = 'keys'\r\npreview = true\r\n\
         max_disk = '1.5 GB'\r\ncheckpoint-every = '10 Minutes'\r\narchive = 'archive'\r\narchive-data-keys = true\r\n\
         retain = '1 year'\r\nhooks = 'syscalls'\r\nrules = 'work/rules'\r\n",
        rig.cgroup.path().display()
    );
    fs::write(rig.path("witness.toml"), text).unwrap();
    rig.file("rules", "[findings.marked]\nwhy = 'It is.'\nwhen = { path = 'marker' }\n", 0o644);
    let recorder = rig.start(&mut configured(&rig, rig.witnessd(&[])));
    rig.mark("marker");
    let status = configured(&rig, rig.witness(&["status", "--json"])).finish().json();
    assert_fields(&status, json!({"ledger_max_bytes": 1_500_000_000, "hooks": "syscalls"}));
    recorder.stop();

    configured(&rig, rig.witness(&["verify"])).succeed();
    the(rig.events().found("marked"));
    assert_has(&rig.witness(&["log", "--receipts", "--json"]).succeed(), r#""preview":"/bin/sh -c"#);
    assert!(crate::contents(&rig.path("archive")).keys().any(|file| file.ends_with("00000001.key")));
    assert_has(&configured(&rig, rig.witness(&["anchor"])).finish().exits(0).stderr, "archive is up to date");
    assert_has(&configured(&rig, rig.witness(&["rules", "list"])).succeed(), "marked");
}

#[test]
fn a_flag_and_a_variable_win_over_the_file() {
    let rig = Rig::default();
    write(&rig, "cgroup = '/witness-test-none'\nmax-disk = '200MB'");
    let mut witnessd = configured(&rig, rig.witnessd_here(&["--max-disk", "300mb"]));
    let _recorder = rig.start(witnessd.env("WITNESS_LEDGER", rig.path("other")));
    let status = rig.witness(&["status", "--json", "--ledger", "../other"]).finish().json();
    assert_fields(&status, json!({"ledger_max_bytes": 300_000_000, "scopes": [rig.cgroup.path()]}));
    assert!(!rig.ledger().exists());
}

#[test]
fn a_cgroup_in_the_file_is_watched_from_when_it_is_made() {
    let rig = Rig::default();
    let later = rig.cgroup.path().join("later");
    write(&rig, &format!("cgroup = '{}'", later.display()));
    let recorder = rig.start(&mut configured(&rig, rig.witnessd(&[])));
    assert_has(&recorder.said(), "waiting for it to start");
    Cgroup::create(later.clone()).command("/usr/bin/true").succeed();
    recorder.stop();
    assert_eq!(the(rig.events().execs())["scope"], json!(later));
}

#[test]
fn no_alias_turns_a_unit_in_the_file_into_another() {
    let rig = Rig::default();
    let _units = witness_tests::Mount::tmpfs("1m", "/etc/systemd/system");
    let decoy = rig.file("witness-test-decoy.service", "", 0o644);
    std::os::unix::fs::symlink(decoy, "/etc/systemd/system/witness-test.service").unwrap();
    write(&rig, "unit = 'system/witness-test'");
    assert_has(&rig.start(&mut configured(&rig, rig.witnessd(&[]))).said(), "watching system/witness-test.service");
}

#[test]
fn a_mistake_has_its_line_and_its_cause_and_shows_no_secret() {
    let rig = Rig::default();
    for (line, cause) in [
        ("retian = '90d'", "there is no key `retian`; the nearest is `retain`"),
        ("MaxDisk = '1GB'", "there is no key `MaxDisk`; the nearest is `max-disk`"),
        ("colour = 1", "there is no key `colour`; the keys are unit, cgroup, user, "),
        ("[witness]", "`witness` is a section, and this file has none"),
        ("retain = '6m'", "`retain`: write `mo` for months"),
        ("retain = 90", "`retain`: write a length of time"),
        ("max-disk = 'lots'", "`max-disk`: write a size such as"),
        ("max-disk = 500", "`max-disk`: give at least 100.0 MB"),
        ("hooks = 'all'", "`hooks`: give one of auto, functions, syscalls"),
        ("discard-arguments = 'yes'", "`discard-arguments`: write true or false"),
        ("rules = ['a', 'b']", "`rules`: write one value"),
        ("rules = '~/rules.toml'", "`rules`: `~` means nothing"),
        ("metrics = ':80'", "`metrics`: write an IP address and a port"),
        ("webhook = 'example.test/hook-secret'", "`webhook`: the webhook is not a URL"),
        ("webhook = https://example.test/hook-secret", ""),
        ("keys = 'again'", "duplicate key"),
    ] {
        write(&rig, line);
        for command in [rig.witnessd(&[]), rig.witness(&["log"])] {
            let refusal = configured(&rig, command).finish();
            assert!(!refusal.stderr.contains("hook-secret"), "{}", refusal.stderr);
            refusal.refuses(2, &format!("witness.toml, line 3: {cause}"));
        }
    }
    let refuses = |bytes: &[u8], cause| {
        fs::write(rig.path("witness.toml"), bytes).unwrap();
        configured(&rig, rig.witnessd(&[])).finish().refuses(2, cause);
    };
    refuses(b"\xff\xfek\0e\0y\0s\0", "line 1: this is not UTF-8");
    refuses(&[b'#'; 65_537], "is longer than 65536 bytes");
    refuses(b"", "name what to watch");
    rig.witnessd(&["--config", "absent"]).finish().refuses(2, "cannot read the configuration in absent");
    assert!(!rig.ledger().exists());
}

#[test]
fn every_command_has_an_example_a_manual_page_and_completions() {
    let rig = Rig::default();
    rig.witness(&["describe", "share"]).succeed();
    let mut commands = vec![vec!["witness".to_owned()], vec!["witnessd".to_owned()]];
    while let Some(words) = commands.pop() {
        let help = rig.command(witness_tests::binary(&words[0])).args(&words[1..]).arg("--help").succeed();
        assert!(help.contains("\nExample"), "{words:?} has none");
        let page =
            rig.command("man").arg("--local-file").arg(format!("share/man/man1/{}.1", words.join("-"))).succeed();
        assert_has(&page, "Example");
        let listed = help.split_once("Commands:\n").map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
        let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let below = names.filter(|name| !["", "help"].contains(name));
        commands.extend(below.map(|name| [&words[..], &[name.to_owned()]].concat()));
    }
    let script = ". share/bash-completion/completions/witness; COMP_WORDS=(witness ver) COMP_CWORD=1; \
                  _witness witness ver witness; echo $COMPREPLY";
    assert_eq!(rig.command("bash").args(["-c", script]).succeed(), "verify\n");
}
