//! Editing a segment as someone would who has read docs/format.md and has no key.

use std::path::Path;

use rusqlite::Connection;
use serde_json::json;
use sha2::{Digest, Sha256};

#[derive(Clone)]
pub struct Stored {
    pub line: String,
    pub body: Vec<u8>,
    pub sealed: Vec<u8>,
}

struct Batch {
    times: (i64, i64),
    totals: Vec<u8>,
    receipts: Vec<Stored>,
}

pub fn sql(segment: &Path, statement: &str) {
    let connection = Connection::open(segment).unwrap();
    connection.execute_batch(statement).unwrap();
}

fn read(connection: &Connection) -> Vec<Batch> {
    let mut query =
        connection.prepare("SELECT first_time, last_time, receipts, bodies, sealed, totals FROM batches").unwrap();
    let mut dictionary = Vec::new();
    let batches =
        query.query_map([], |row| {
            let blob = |column| row.get::<_, Vec<u8>>(column).unwrap();
            let mut decompressor = zstd::bulk::Decompressor::with_dictionary(&dictionary).unwrap();
            let mut inflated = |column| decompressor.decompress(&blob(column), 16 << 20).unwrap();
            let list = |bytes: Vec<u8>| postcard::from_bytes::<Vec<Vec<u8>>>(&bytes).unwrap();
            let lines = String::from_utf8(inflated(2)).unwrap();
            if dictionary.is_empty() {
                dictionary = lines.clone().into();
            }
            let receipts = (lines.lines().zip(list(inflated(3))).zip(list(blob(4))))
                .map(|((line, body), sealed)| Stored { line: line.into(), body, sealed });
            Ok(Batch { times: (row.get(0)?, row.get(1)?), totals: blob(5), receipts: receipts.collect() })
        });
    batches.unwrap().map(Result::unwrap).collect()
}

pub fn receipts(segment: &Path) -> Vec<Stored> {
    read(&Connection::open(segment).unwrap()).into_iter().flat_map(|batch| batch.receipts).collect()
}

/// Lets `change` at the batch that holds the first exec. It gets the batch's receipts and the exec's place among them.
pub fn edit_exec(segment: &Path, change: impl FnOnce(&mut Vec<Stored>, usize)) {
    let mut change = Some(change);
    edit(segment, |receipts| {
        if let Some(exec) = receipts.iter().position(|stored| !stored.sealed.is_empty()) {
            change.take().into_iter().for_each(|change| change(receipts, exec));
        }
    });
    assert!(change.is_none(), "the segment has no exec");
}

/// Lets `change` at each batch's receipts, and stores the segment again with well-formed rows.
pub fn edit(segment: &Path, mut change: impl FnMut(&mut Vec<Stored>)) {
    let connection = Connection::open(segment).unwrap();
    let mut batches = read(&connection);
    batches.iter_mut().for_each(|batch| change(&mut batch.receipts));
    connection.execute("DELETE FROM batches", []).unwrap();
    let mut last = 0;
    for Batch { times, totals, receipts } in batches.iter().filter(|batch| !batch.receipts.is_empty()) {
        let deflated = |bytes: &[u8]| zstd::bulk::compress(bytes, 3).unwrap();
        let list = |part: fn(&Stored) -> &Vec<u8>| postcard::to_vec(&receipts.iter().map(part).collect::<Vec<_>>());
        let lines: String = receipts.iter().map(|stored| format!("{}\n", stored.line)).collect();
        let (bodies, sealed) = (list(|stored| &stored.body).unwrap(), list(|stored| &stored.sealed).unwrap());
        let first = last + 1;
        last += receipts.len() as i64;
        let row = (last, first, times.0, times.1, totals, deflated(lines.as_bytes()), deflated(&bodies), sealed);
        connection.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).unwrap();
    }
}

pub fn replace_in_exec(segment: &Path, from: &str, to: &str) {
    edit_exec(segment, |receipts, exec| {
        assert!(receipts[exec].line.contains(from), "{from} is not in {}", receipts[exec].line);
        receipts[exec].line = receipts[exec].line.replacen(from, to, 1);
    });
}

/// Changes the rules that the segment stores, and mends every hash that a replay checks.
pub fn replace_in_rules(segment: &Path, from: &str, to: &str) {
    let hash = |bytes: &[u8]| format!("sha256:{}", const_hex::encode(Sha256::digest(bytes)));
    let mut previous = None;
    edit(segment, |receipts| {
        for stored in receipts {
            let mut receipt: serde_json::Value = serde_json::from_str(&stored.line).unwrap();
            let subject = &mut receipt["credentialSubject"];
            if previous.is_none() {
                stored.body = str::from_utf8(&stored.body).unwrap().replace(from, to).into();
                let parameters = json!({"body": hash(&stored.body)}).to_string();
                subject["action"]["parameters_hash"] = hash(parameters.as_bytes()).into();
            }
            subject["chain"]["previous_receipt_hash"] = previous.take().into();
            let proof = receipt.as_object_mut().unwrap().remove("proof").unwrap();
            receipt.sort_all_objects();
            let signed = receipt.to_string();
            stored.line = format!("{},\"proof\":{proof}}}", signed.strip_suffix('}').unwrap());
            previous = Some(hash(signed.as_bytes()));
        }
    });
}
