//! Taking claims, reconciling them, and answering an agent.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;
use witness_tests::{Puppet, Rig, Run, binary, frame, now};

use crate::figures::{Samples, milliseconds, rounded, row, table};
use crate::reading::{cell, medians};
use crate::receipts::peer;
use crate::recorder::{forget, resident_megabytes, whole};

const SOCKET: [&str; 2] = ["--claims-socket", "claims"];
/// They fit in one burst.
const FRAMES: usize = 20_000;
const CALLS: [usize; 3] = [100, 1000, 10_000];
const TRANSCRIPT: &str = "agents/main/sessions/one.jsonl";

/// Claims a second, from the first frame to the recorder's exit, and the megabytes that it had resident.
fn through_the_socket(rig: &Rig) -> [f64; 2] {
    let (recorder, mut agent) = (rig.start(&mut rig.witnessd_here(&SOCKET)), Puppet::of(rig));
    let body = frame(json!({"decision": "allowed", "input": {"command": "git status"}, "output": "x".repeat(500)}));
    let mut resident = 0.0;
    let taken = milliseconds(|| {
        agent.connect().send(&body, FRAMES);
        resident = resident_megabytes(&recorder.process);
        drop(agent);
        recorder.stop();
    });
    assert!(whole(rig).0 > FRAMES as f64);
    forget(rig);
    [1e3 * FRAMES as f64 / taken, resident]
}

/// A tenth of the commands are the same, and a tenth have a masked credential.
fn converse(agent: &mut Puppet, calls: std::ops::Range<usize>) {
    let write = |agent: &mut Puppet, id: String, message| {
        let entry = json!({"id": id, "timestamp": now(), "message": message});
        agent.order(&["append", TRANSCRIPT, &format!("{entry}\n")]);
    };
    for call in calls {
        let command = ["true".into(), format!("TOKEN=*** ls -d . {call}")].into_iter().nth(call % 10);
        let (command, id) = (command.unwrap_or_else(|| format!("echo {call} | wc")), call.to_string());
        let intent = json!({"type": "toolCall", "id": id, "name": "exec", "arguments": {"command": command}});
        write(agent, format!("a{id}"), json!({"role": "assistant", "content": [intent]}));
        let details = json!({"exitCode": agent.shell(&command.replace("***", "hunter22"))});
        write(agent, format!("b{id}"), json!({"role": "toolResult", "toolCallId": id, "details": details}));
    }
}

/// Milliseconds for each of `query` and `verify`, through `witness mcp`.
fn ask(rig: &Rig) -> [f64; 2] {
    let mut server = rig.inside(binary("witness")).arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).start();
    let (mut input, mut answers) =
        (server.0.stdin.take().unwrap(), BufReader::new(server.0.stdout.take().unwrap()).lines());
    let mut request = |method: &str, params| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).unwrap();
        answers.next().unwrap().unwrap()
    };
    let client = json!({"name": "bench", "version": "1"});
    request("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
    ["query", "verify"].map(|tool| {
        let mut call = || assert!(request("tools/call", json!({"name": tool, "arguments": {}})).contains("\"scope\":"));
        Samples::from_iter((0..3).map(|_| milliseconds(&mut call))).median()
    })
}

pub fn from_frame_to_verdict() {
    let (rig, mut rates): (Rig, [Samples; 3]) = Default::default();
    for _ in 0..3 {
        let [rate, resident] = through_the_socket(&rig);
        rates.iter_mut().zip([rate, resident, peer(&rig, "obsigna")[0]]).for_each(|(all, one)| all.push(one));
    }
    table("Claims", &["Through the socket, a second", "Recorder resident, MB", "Obsigna's SDK, a second"]);
    row(&[&rates[0], &rates[1], &rates[2]]);

    table("Reconciling", &["Calls", "`reconcile`", "`log`", "MCP `query`", "MCP `verify`"]);
    let (_recorder, mut agent, mut made) = (rig.watch(), Puppet::of(&rig), 0);
    for calls in CALLS {
        converse(&mut agent, std::mem::replace(&mut made, calls)..calls);
        let [query, verify] = ask(&rig).map(|taken| format!("{} ms", rounded(taken)));
        let [reconcile, log] = ["reconcile", "log"].map(|command| cell(medians(&rig, command, 3)));
        row(&[&calls, &reconcile, &log, &query, &verify]);
    }
}
