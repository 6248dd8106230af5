//! Public schemas, vectors and ledgers.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use witness::receipt::anchor::calendar::Proof;
use witness::receipt::foreign::Foreign;
use witness::receipt::merkle::Root;
use witness::receipt::{Digest, Identity, canonical};
use witness::rules::{Class, Rules};
use witness_tests::{Rig, Run, provided};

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

/// Each case, and whether its proof should be refused.
fn rfc_6962(name: &str) -> Vec<(Value, bool)> {
    let text = std::fs::read(provided("WITNESS_SHARED").join("vectors/rfc6962").join(name)).unwrap();
    let cases = serde_json::Deserializer::from_slice(&text).into_iter::<Value>().map(Result::unwrap);
    cases.map(|case| (case["wantErr"] == true, case)).map(|(is_bad, case)| (case, is_bad)).collect()
}

fn decoded(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap()
}

/// `None` for what our types cannot hold: a hash that does not have 32 bytes.
fn root(case: &Value, size: &str, hash: &str) -> Option<Root> {
    Some(Root { size: case[size].as_u64()?, hash: <[u8; 32]>::try_from(decoded(&case[hash])).ok()?.into() })
}

fn proof(case: &Value) -> Option<Vec<u8>> {
    let hashes = case["proof"].as_array().into_iter().flatten().map(|hash| <[u8; 32]>::try_from(decoded(hash)).ok());
    Some(hashes.collect::<Option<Vec<_>>>()?.concat())
}

#[test]
fn inclusion_proofs_match_the_rfc_6962_vectors() {
    // The vectors give a leaf by its hash, and these are the leaves of their trees.
    let leaves = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"];
    let leaves = Vec::from_iter(leaves.iter().map(|hex| const_hex::decode(hex).unwrap()).chain(["data".into()]));
    let cases = rfc_6962("inclusion.jsonl");
    assert!(cases.len() > 90);
    for (case, is_bad) in cases {
        let leaf = leaves.iter().find(|leaf| Digest::of_parts(&[&[0], leaf]).bytes()[..] == decoded(&case["leafHash"]));
        let holds = |root: Root| {
            Some(root.includes(leaf.map_or(b"another", |it| it), case["leafIdx"].as_u64()?, &proof(&case)?))
        };
        assert_eq!(root(&case, "treeSize", "root").and_then(holds) == Some(true), !is_bad, "{case}");
    }
}

#[test]
fn consistency_proofs_match_the_rfc_6962_vectors() {
    let mut cases = rfc_6962("consistency.jsonl");
    assert!(cases.len() > 90);
    // One case wants two equal roots of 12 bytes accepted, and no SHA-256 is that short.
    assert_eq!(cases.extract_if(.., |(case, is_bad)| !*is_bad && decoded(&case["root1"]).len() != 32).count(), 1);
    for (case, is_bad) in cases {
        let holds = |(earlier, later): (Root, Root)| Some(later.extends(earlier, &proof(&case)?));
        let roots = root(&case, "size1", "root1").zip(root(&case, "size2", "root2"));
        assert_eq!(roots.and_then(holds) == Some(true), !is_bad, "{case}");
    }
}

#[test]
fn the_proofs_of_public_calendars_are_read() {
    for calendar in ["alice", "bob", "finney"] {
        let file = provided("WITNESS_SHARED").join(format!("vectors/opentimestamps/sample-session.{calendar}.ots"));
        let proof = Proof::parse(&std::fs::read(file).unwrap()).unwrap();
        assert!(matches!(&proof.submitted_to[..], [url] if url.as_str().starts_with(&format!("https://{calendar}."))));
    }
}

#[test]
fn every_altered_store_of_another_issuer_is_refused_or_unproven() {
    let (rig, directory) = (Rig::default(), provided("WITNESS_SHARED").join("ledgers/obsigna"));
    let expected = [
        ("add-unsigned-field.db", 1),
        ("delete-all.db", 3),
        ("delete-middle.db", 1),
        ("duplicate-json-key.db", 1),
        ("edit-index-columns.db", 1),
        ("edit-proof-metadata.db", 3),
        ("edit.db", 1),
        ("good.db", 0),
        ("good.jsonl", 0),
        ("reorder.db", 1),
        ("resigned-new-key.db", 1),
        ("truncate-tail.db", 3),
    ];
    for (name, code) in expected {
        rig.witness(&["verify", "--key"]).args(["pub.pem", name].map(|it| directory.join(it))).finish().exits(code);
    }
    assert_eq!(std::fs::read_dir(directory).unwrap().count(), expected.len() + 1);
}

#[test]
fn the_key_rotation_vector_hands_over_from_its_key() {
    let receipt = Foreign::parse(&std::fs::read(path("key-rotation.json")).unwrap()).unwrap();
    // RFC 8032, test 2.
    let key = const_hex::decode_to_array("3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c").unwrap();
    let old = Identity::new(ed25519_dalek::VerifyingKey::from_bytes(&key).unwrap());
    let new = receipt.rotation.as_ref().unwrap().successor_of(&old).unwrap();
    assert!(receipt.is_signed_by(&old) && !receipt.is_signed_by(&new));
}
