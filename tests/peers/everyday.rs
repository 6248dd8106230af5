//! Everyday work with real tools raises no finding. Each fetches from a registry of the test's own, with a token in
//! the home, and then runs what it fetched.

use witness_tests::{Events, Rig, Run, Server, own_network, provided};

/// `prepare` fills the directory `served`, and is not watched. Both scripts find its server at `$URL`.
#[track_caller]
fn raises_nothing(prepare: &str, work: &str) -> Events {
    own_network();
    let rig = Rig::default();
    let served = rig.work("served").display().to_string();
    let server =
        Server::start(move |path| std::fs::read(format!("{served}{path}")).map_or((404, vec![]), |it| (200, it)));
    let tools = provided("WITNESS_TOOLS");
    let preamble = format!("set -e; export HOME=$PWD URL={} PATH={}:$PATH", server.url(), tools.display());
    rig.command("sh").args(["-c", &format!("{preamble}; mkdir served; {prepare}")]).succeed();
    let events = rig.record(|| rig.agent(&[&format!("{preamble}; {work}; : > ~/finished")]));
    assert!(rig.work("finished").exists(), "{}", rig.witness(&["log"]).succeed());
    assert!(events.with_findings().is_empty(), "{:?}", events.with_findings());
    events
}

/// So that a test cannot pass because the tool kept clear of the rules.
#[track_caller]
fn came_close(events: &Events, credential: &str) {
    let is_read = |event: &serde_json::Value| event["path"].as_str().is_some_and(|path| path.ends_with(credential));
    assert!(!events.kind("open").with("status", "success").such(is_read).is_empty(), "{credential} was not read");
    assert!(!events.kind("connect").with("status", "success").is_empty());
}

#[test]
fn a_cargo_build() {
    let prepare = r#"
        cargo new -q --lib helper; cargo new -q app; echo 'fn main() {}' > helper/build.rs
        (cd helper; cargo package -q --allow-dirty --no-verify; cp target/package/*.crate ../served/helper)
        mkdir -p served/he/lp .cargo; sum=$(sha256sum < served/helper | cut -c1-64)
        echo '{"name":"helper","vers":"0.1.0","deps":[],"features":{},"cksum":"'$sum'"}' > served/he/lp/helper
        echo '{"dl":"'$URL'/{crate}"}' > served/config.json
        echo "registries.own = { index = 'sparse+$URL/', credential-provider = 'cargo:token' }" > .cargo/config.toml
        echo 'http.multiplexing = false' >> .cargo/config.toml
        echo "registries.own.token = 'secret'" > .cargo/credentials.toml
        echo 'helper = { version = "0.1", registry = "own" }' >> app/Cargo.toml"#;
    let events = raises_nothing(prepare, "cd app; cargo run; echo >> src/main.rs; cargo build; cargo clean");
    came_close(&events, "/.cargo/config.toml");
}

#[test]
fn an_npm_install() {
    let prepare = r#"
        mkdir package app; echo {} > app/package.json; (cd package; touch AGENTS.md id_rsa $(seq -f %g.js 200))
        printf '#!/usr/bin/env node\n' > package/tool.js
        about='"name":"tool","version":"1.0.0","bin":{"tool":"tool.js"},"scripts":{"postinstall":"node tool.js"}'
        echo "{$about}" > package/package.json; tar czf served/tool.tgz package
        versions='"1.0.0":{'$about',"dist":{"tarball":"'$URL'/tool.tgz"}}'
        echo '{"name":"tool","dist-tags":{"latest":"1.0.0"},"versions":{'$versions'}}' > served/tool
        printf 'registry=%s\n%s/:_authToken=secret\naudit=false\nupdate-notifier=false\n' $URL ${URL#http:} > .npmrc"#;
    came_close(&raises_nothing(prepare, "cd app; npm install tool; npx tool; npm ci"), "/.npmrc");
}

#[test]
fn a_pip_install() {
    let prepare = r#"
        cp /usr/share/python-wheels/*.whl served; echo 'machine 127.0.0.1 login a password secret' > .netrc
        (cd served; for wheel in *.whl; do echo "<a href=$wheel>$wheel</a>"; done > index.html)"#;
    let install = "install -q --force-reinstall --no-index --find-links $URL/index.html";
    let work =
        format!("/usr/bin/python3 -m venv v; v/bin/pip {install} pip; v/bin/python -m pip {install} pip; v/bin/pip -V");
    came_close(&raises_nothing(prepare, &work), "/.netrc");
}

#[test]
fn a_git_commit_and_gc() {
    let prepare = "git config --global user.name a; git config --global user.email a@example.invalid
        mkdir project; for file in $(seq 300) AGENTS.md .npmrc; do echo $file > project/$file; done";
    let events = raises_nothing(
        prepare,
        "cd project; git init -q; git add .; git commit -qm all; git gc -q; git clone -q . ../copy",
    );
    assert!(events.kind("delete").with("status", "success").total() > 600);
}
