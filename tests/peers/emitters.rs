//! The Agent Receipts SDK, and the examples that send through it from real frameworks.

use serde_json::Value;
use witness_tests::{Rig, Run, provided};

/// Runs Python as the agent, and reconciles.
fn reconciled(python: &str, arguments: &[&str], code: i32) -> Value {
    witness_tests::own_network();
    let rig = Rig::default();
    rig.record_with(&["--claims-socket", "claims"], || {
        let mut agent = rig.inside(provided(python));
        agent
            .env("AGENTRECEIPTS_SOCKET", rig.work("claims"))
            .env("HOME", rig.work(""))
            .arg("-B")
            .args(arguments)
            .succeed();
    });
    rig.witness(&["reconcile", "--json"]).finish().exits(code).json()
}

fn driver(name: &str) -> String {
    format!("{}/peers/drive_{name}.py", env!("CARGO_MANIFEST_DIR"))
}

fn calls(all: &Value, members: [&str; 3]) -> Vec<String> {
    let call = |call: &Value| members.map(|member| call[member].to_string().replace('"', "")).join(", ");
    all["calls"].as_array().unwrap().iter().map(call).collect()
}

#[test]
fn the_sdks_own_emitter_reports_unchanged() {
    let all = reconciled("WITNESS_PYTHON", &["-c", include_str!("emit.py")], 1);
    let expected =
        ["uname, 0, confirmed", "date, null, confirmed", "false, 0, contradicted", "reboot, null, confirmed"];
    assert_eq!(calls(&all, ["claimed", "code", "verdict"]), expected);
    assert_eq!(all["calls"][3]["permission"], "denied");
    assert_eq!(Vec::from_iter(all["unclaimed"].as_array().unwrap().iter().map(|it| &it["command"])), ["id"]);
}

const SHELL_CALLS: [&str; 2] = ["echo one; true, 0, confirmed", "ls /no/such/place, 2, confirmed"];

#[test]
fn langchain_reports_through_the_example() {
    let all = reconciled("WITNESS_PYTHON", &[&driver("langchain")], 0);
    assert_eq!(calls(&all, ["claimed", "code", "verdict"]), SHELL_CALLS);
}

#[test]
fn crewai_reports_through_the_example() {
    let all = reconciled("WITNESS_CREWAI", &[&driver("crewai")], 0);
    assert_eq!(calls(&all, ["claimed", "code", "verdict"]), SHELL_CALLS);
}

#[test]
fn an_mcp_client_reports_its_decisions_through_the_example() {
    let all = reconciled("WITNESS_PYTHON", &[&driver("mcp_client")], 3);
    let expected = ["read_note, allowed, null", "delete_note, denied, null"];
    assert_eq!(calls(&all, ["tool", "permission", "undecided"]), expected);
    assert_eq!(all["unclaimed"][0]["doubt"], "it may be an MCP server that the agent called");
}
