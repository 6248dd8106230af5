//! The commands that the README and docs/ show, run as they are written, page by page.

use std::fs;
use std::path::Path;

use witness_tests::{Mount, Puppet, Rig, Run, STRANGER, assert_has, binary, own_network};

/// What the lines that cannot run here start with, and the test that runs their like.
const ELSEWHERE: [(&str, &str); 10] = [
    ("cargo run", "xtask/src/clean_root.rs"),
    ("cargo xtask", "xtask/src/main.rs"),
    ("cargo install", "xtask/src/installs.rs"),
    ("sudo apt install", "tests/guest/install.rs"),
    ("sudo tar", "tests/guest/install.rs"),
    ("sudo witness service", "tests/guest/setup.rs"),
    ("journalctl", "tests/guest/service.rs"),
    ("openssl ts", "tests/peers/anchors.rs"),
    ("ots ", "tests/peers/anchors.rs"),
    ("openclaw ", "tests/openclaw/main.rs"),
];

/// We are root already, and a recorder is stopped once it is watching.
const PRELUDE: &str = r#"
sudo() { "$@"; }
witnessd() {
    : > witnessd.log
    command witnessd "$@" 2> witnessd.log &
    until grep -q '^witnessd: watching' witnessd.log; do kill -0 $! || { cat witnessd.log >&2; return 1; }; sleep 0.05; done
    kill $! && wait $!
}
"#;

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// A machine on which an agent has been at work, with the files that the examples name.
fn stage(rig: &Rig) -> String {
    rig.file("agent.py", "", 0o644);
    fs::create_dir(rig.path("bin")).unwrap();
    std::os::unix::fs::symlink("/usr/bin/python3", rig.path("bin/python")).unwrap();
    for _ in 0..5 {
        rig.record_with(&["--claims-socket", "claims", "--archive", "fleet"], || {
            Puppet::of(rig).connect().call("ls", "ls")
        });
    }
    let files = "witness keys show | tee host.keys one.keys > other.keys; witness checkpoint > latest.checkpoint; \
                 cp -r $WITNESS_LEDGER ledger";
    run(rig, files);
    rig.events().execs().last().unwrap()["receipt"].as_str().unwrap().to_owned()
}

#[track_caller]
fn run(rig: &Rig, line: &str) {
    let path = format!("{}:{}:/usr/bin", binary("witness").parent().unwrap().display(), rig.path("bin").display());
    let ended = rig.command("sh").args(["-ec", &format!("{PRELUDE}{line}")]).env("PATH", path).finish();
    assert!(ended.status.success(), "{line}\n{}{}", ended.stdout, ended.stderr);
}

#[test]
fn every_command_runs_and_every_link_leads_somewhere() {
    own_network();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension() == Some("md".as_ref()));
    ELSEWHERE.iter().for_each(|(_, test)| assert!(root.join(test).exists(), "{test}"));
    for path in pages.chain(["README.md", "ARCHITECTURE.md", "CHANGELOG.md"].map(|name| root.join(name))) {
        let page = fs::read_to_string(&path).unwrap();
        check_links(&path, &page);
        let lines = blocks(&page, "sh").into_iter().flat_map(str::lines);
        let lines = Vec::from_iter(lines.filter(|line| !ELSEWHERE.iter().any(|(start, _)| line.starts_with(start))));
        if !lines.is_empty() {
            run_page(&lines);
        }
    }
}

fn run_page(lines: &[&str]) {
    let rig = Rig::default();
    let (receipt, units) = (stage(&rig), Mount::tmpfs("1m", "/etc/systemd/system"));
    for unit in ["openclaw-gateway", "my-agent"] {
        fs::write(format!("/etc/systemd/system/{unit}.service"), "").unwrap();
    }
    let places = [
        ("s3://audit/fleet", rig.work("fleet").display().to_string()),
        ("/sys/fs/cgroup/agent", rig.cgroup.path().display().to_string()),
        ("--user builder", format!("--user {}", STRANGER + 7)),
        ("/etc/witness/", "etc/".into()),
        ("/run/agentreceipts/", String::new()),
        ("db4c5bdd", receipt),
    ];
    lines
        .iter()
        .for_each(|line| run(&rig, &places.iter().fold(line.to_string(), |line, (from, to)| line.replace(from, to))));
    drop(units);
}

fn check_links(path: &Path, page: &str) {
    for link in page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|it| !it.contains("://")) {
        let (file, heading) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { path.to_owned() } else { path.with_file_name(file) };
        assert!(target.exists(), "{} links to {link}", path.display());
        if !heading.is_empty() {
            let text =
                fs::read_to_string(target).unwrap().to_lowercase().replace(['`', ',', '\''], "").replace(' ', "-");
            assert!(text.contains(&format!("#-{heading}\n")), "{} links to {link}", path.display());
        }
    }
}

#[test]
fn the_example_configuration_is_taken_and_has_every_option() {
    let (rig, page) = (Rig::default(), include_str!("../../docs/configuration.md"));
    let [example] = blocks(page, "toml")[..] else { panic!("the page has one example") };
    rig.file("witness.toml", example, 0o600);
    rig.witness(&["keys", "show", "--config", "witness.toml"]).finish().refuses(2, "there are no keys");
    let help = rig.witnessd(&["-h"]).succeed();
    let options = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    options.filter(|option| *option != "config").for_each(|option| assert_has(example, &format!("\n{option} = ")));
}
