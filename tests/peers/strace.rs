//! In one run, the record has the same execs and opens as `strace -f`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use witness_tests::{Events, Rig, Run, bytes};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Call {
    Exec { path: PathBuf, argv: Vec<String> },
    Open { path: PathBuf, access: String, error: Option<String> },
}

/// How often each process made each call.
type Calls = BTreeMap<(u64, Call), u64>;

/// With `-xx`, strace writes each byte of a string or path in hex, between quotes or angle brackets.
fn texts(line: &str) -> Vec<String> {
    let hex = line.split(['"', '<', '>']).skip(1).step_by(2);
    hex.map(|hex| String::from_utf8(const_hex::decode(hex.replace(r"\x", "")).unwrap()).unwrap()).collect()
}

fn traced(line: &str, cwd: &Path) -> Option<Call> {
    let (call, result) = line.rsplit_once(") = ")?;
    let mut names = texts(call);
    if call.starts_with("execve") {
        return (result == "0").then(|| Call::Exec { path: cwd.join(names.remove(0)), argv: names });
    }
    let error = result.strip_prefix("-1 ").map(|error| error.split(' ').next().unwrap().to_owned());
    let path = if error.is_some() { names.iter().collect() } else { texts(result).remove(0).into() };
    let accesses = [("O_RDONLY", "read"), ("O_WRONLY", "write"), ("O_RDWR", "read-write")];
    let (_, access) = accesses.into_iter().find(|(flag, _)| call.contains(flag)).unwrap();
    Some(Call::Open { path, access: access.into(), error })
}

/// Leaves out strace's own process, and what its child did before the first exec.
fn recorded(events: &Events) -> Calls {
    let text = |value| String::from_utf8(bytes(value)).unwrap();
    let mut calls = Calls::new();
    for event in events.iter().filter(|event| event["program"] != "/usr/bin/strace") {
        let call = match event["kind"].as_str().unwrap() {
            "exec" if event["status"] == "success" => Call::Exec {
                path: text(&event["path"]).into(),
                argv: event["argv"].as_array().unwrap().iter().map(text).collect(),
            },
            "open" => {
                let error = event["error"].as_str().map(str::to_owned);
                Call::Open { path: text(&event["path"]).into(), access: text(&event["access"]), error }
            }
            _ => continue,
        };
        *calls.entry((event["pid"].as_u64().unwrap(), call)).or_default() += event["count"].as_u64().unwrap_or(1);
    }
    calls
}

fn agree(rig: &Rig, command: &[&str], least: usize) {
    let traces = rig.path("traces");
    fs::create_dir(&traces).unwrap();
    let events = rig.record(|| {
        let options =
            ["-ff", "-y", "-xx", "-s", "100000", "-e", "trace=execve,execveat,open,openat,openat2,creat", "-o"];
        rig.inside("strace").args(options).arg(traces.join("of")).args(command).env("LANG", "C.UTF-8").succeed();
    });
    let mut expected = Calls::new();
    for file in fs::read_dir(traces).unwrap().map(|entry| entry.unwrap().path()) {
        let pid = file.extension().unwrap().to_str().unwrap().parse().unwrap();
        for call in fs::read_to_string(file).unwrap().lines().filter_map(|line| traced(line, &rig.work(""))) {
            *expected.entry((pid, call)).or_default() += 1;
        }
    }
    let recorded = recorded(&events);
    let only_in = |one: &Calls, other: &Calls| {
        one.iter()
            .filter(|(call, count)| other.get(call) != Some(count))
            .map(|it| format!("{it:?}\n"))
            .collect::<String>()
    };
    assert!(
        recorded == expected,
        "strace:\n{}Witness:\n{}",
        only_in(&expected, &recorded),
        only_in(&recorded, &expected)
    );
    assert!(expected.len() >= least, "only {} calls were compared", expected.len());
}

#[test]
fn a_shell_pipeline() {
    let script =
        "find /etc -name '*.conf' | sort | xargs cat 2> /dev/null | tr a-z A-Z | tee upper | wc -l; cat missing; :";
    agree(&Rig::default(), &["sh", "-c", script], 200);
}

#[test]
fn a_c_build() {
    let rig = Rig::default();
    rig.file("main.c", "#include <stdio.h>\nint twice(int);\nint main(void) { printf(\"%d\", twice(2)); }\n", 0o644);
    rig.file("twice.c", "#include <stdlib.h>\nint twice(int n) { return 2 * abs(n); }\n", 0o644);
    rig.file("Makefile", "run: main\n\t./main > out\nmain: main.o twice.o\n", 0o644);
    agree(&rig, &["make", "-j2"], 300);
}

#[test]
fn a_python_script() {
    let rig = Rig::default();
    let script = "import json, pathlib, shutil, subprocess, tempfile\n\
        pathlib.Path('tree').mkdir()\n\
        pathlib.Path('tree/data').write_text(json.dumps([1]))\n\
        subprocess.run(['cat', 'tree/data'], stdout=tempfile.NamedTemporaryFile(), check=True)\n\
        shutil.rmtree('tree')\n";
    rig.file("script.py", script, 0o644);
    agree(&rig, &["/usr/bin/python3", "script.py"], 100);
}
