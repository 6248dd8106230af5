//! The Agent Receipts project's schema, taxonomy and vectors.

use std::path::PathBuf;

use serde_json::Value;
use witness::receipt::{Digest, Identity, canonical};
use witness::rules::{Class, Rules};
use witness_tests::{Rig, provided};

fn path(name: &str) -> PathBuf {
    provided("WITNESS_SHARED").join("vectors/agent-receipts").join(name)
}

fn list(name: &str, member: &str) -> Vec<Value> {
    let file: Value = serde_json::from_slice(&std::fs::read(path(name)).unwrap()).unwrap();
    let list: Vec<_> = match &file[member] {
        Value::Object(members) => members.values().cloned().collect(),
        list => list.as_array().unwrap().clone(),
    };
    assert!(!list.is_empty());
    list
}

#[test]
fn the_schema_accepts_every_exported_receipt() {
    let rig = Rig::default();
    let arguments = [crate::export(&rig), path("schema/agent-receipt.schema.json")];
    let validated = crate::python(&rig, include_str!("validate_schema.py"), &arguments).exits(0);
    assert_eq!(validated.json(), rig.verify().json()["receipts"]);
}

#[test]
fn canonical_bytes_and_hashes_match_the_vectors() {
    for vector in list("canonicalization_vectors.json", "canonicalization_vectors") {
        assert_eq!(String::from_utf8(canonical(&vector["input"])).unwrap(), vector["canonical"], "{}", vector["name"]);
    }
    // The others are about tidying a caller's nulls, and Witness writes none.
    let mut vectors = list("canonicalization_vectors.json", "receipt_hash_vectors");
    vectors.retain(|vector| vector["preNormalizationInput"].is_null() && vector["receipt"].is_object());
    assert!(vectors.len() >= 5);
    for vector in &vectors {
        let same_as = vector["expectedHash"].as_str().unwrap().strip_prefix("SAME_AS_");
        let model = same_as.map_or(vector, |name| vectors.iter().find(|other| other["name"] == name).unwrap());
        assert_eq!(Digest::of(&canonical(&vector["receipt"])).to_string(), model["expectedHash"], "{}", vector["name"]);
    }
}

#[test]
fn issuers_match_the_did_key_vectors() {
    for vector in list("did-key.json", "vectors") {
        let key = const_hex::decode_to_array(vector["public_key_hex"].as_str().unwrap()).unwrap();
        let identity = Identity::new(ed25519_dalek::VerifyingKey::from_bytes(&key).unwrap());
        assert_eq!(identity.verification_method(), vector["did_document"]["verificationMethod"][0]["id"]);
        assert_eq!(Identity::from_did(vector["did"].as_str().unwrap()), Some(identity));
    }
}

#[test]
fn every_action_is_the_taxonomys_at_its_level_or_has_our_prefix() {
    let domains = list("action-types.json", "domains");
    let taxonomy: Vec<_> = domains.iter().flat_map(|domain| domain["actions"].as_array().unwrap()).collect();
    let rules = Rules::built_in();
    for action in Class::ALL.iter().map(|class| rules.action(*class)) {
        let name = action.name.as_str();
        match taxonomy.iter().find(|known| known["type"] == name) {
            Some(known) => assert_eq!(known["risk_level"], action.risk.word(), "{name}"),
            None => assert!(name.starts_with("local.witness.") || name == "agent_receipts.events_dropped", "{name}"),
        }
    }
}
