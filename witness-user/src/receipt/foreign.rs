//! A receipt of any issuer, with whatever members it has.

use serde::Deserialize;
use serde_json::Value;

use super::{Digest, Identity, KeyRotation, canonical};
use crate::event::Label;

/// A proof is made as its receipt is issued, though perhaps by a signer with another clock.
const PROOF_SECONDS: i64 = 3600;

/// Nothing in it has been checked.
pub struct Foreign {
    /// Without its proof.
    value: Value,
    signed: Vec<u8>,
    proof: Proof,
    pub hash: Digest,
    pub position: Position,
    pub rotation: Option<KeyRotation>,
}

#[derive(Deserialize)]
pub struct Position {
    pub chain_id: Label,
    pub sequence: u64,
    pub previous_receipt_hash: Option<String>,
    #[serde(default)]
    pub terminal: bool,
    pub status: Option<Label>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Proof {
    #[serde(rename = "type")]
    kind: String,
    created: jiff::Timestamp,
    verification_method: String,
    proof_purpose: String,
    proof_value: String,
}

impl Foreign {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let mut value = crate::event::json::parse_strictly(json).map_err(|error| error.to_string())?;
        let proof = value.as_object_mut().and_then(|it| it.remove("proof")).ok_or("it has no proof")?;
        let proof = Proof::deserialize(proof).map_err(|error| format!("in its proof, {error}"))?;
        let chain = value.pointer_mut("/credentialSubject/chain").and_then(Value::as_object_mut);
        // The one null that is signed.
        chain.ok_or("it names no chain")?.entry("previous_receipt_hash").or_insert(Value::Null);
        let subject = &value["credentialSubject"];
        let position = Position::deserialize(&subject["chain"]).map_err(|error| format!("in its chain, {error}"))?;
        let rotation =
            Option::deserialize(&subject["keyRotation"]).map_err(|error| format!("in its rotation, {error}"))?;
        let signed = canonical(&value);
        Ok(Self { hash: Digest::of(&signed), value, signed, proof, position, rotation })
    }

    /// The string at a JSON pointer, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// A member of its action.
    pub fn action(&self, member: &str) -> &str {
        self.value["credentialSubject"]["action"][member].as_str().unwrap_or_default()
    }

    pub fn issuer(&self) -> &str {
        self.text("/issuer/id")
    }

    pub fn status(&self) -> &str {
        self.text("/credentialSubject/outcome/status")
    }

    pub fn is_signed_by(&self, identity: &Identity) -> bool {
        let Proof { kind, proof_purpose, proof_value, .. } = &self.proof;
        let signature = proof_value.strip_prefix('u').and_then(super::identity::decode_signature);
        (kind == "Ed25519Signature2020" && proof_purpose == "assertionMethod")
            && signature.is_some_and(|signature| identity.has_signed(&self.signed, &signature))
    }

    /// No signature covers the proof's time and method, so all that can be asked is that they fit what is signed.
    pub fn has_fitting_proof(&self) -> bool {
        let Proof { created, verification_method, .. } = &self.proof;
        let issued = self.text("/issuanceDate").parse::<jiff::Timestamp>();
        verification_method.split('#').next() == Some(self.issuer())
            && issued.is_ok_and(|issued| (created.as_second() - issued.as_second()).abs() <= PROOF_SECONDS)
    }
}
