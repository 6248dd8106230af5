//! The lines of a bundle.

mod file;

use std::fmt;
use std::marker::PhantomData;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

pub use file::{Reader, Writer};

use super::batch::MAX_RECEIPTS;
use super::checkpoints::MAX_TOKENS;
use super::{MAX_ROTATIONS, MAX_SMALL_FILE_BYTES};
use crate::event::Period;
use crate::receipt::Digest;

/// A header; for each segment its checkpoints, the latest first, and then its receipts; an end.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Line {
    Header(Header),
    Checkpoint {
        #[serde(deserialize_with = "small")]
        note: String,
        /// That the segment's first checkpoint here extends this one.
        consistency: Bytes,
        #[serde(deserialize_with = "small_list::<_, _, MAX_TOKENS>")]
        time_stamps: Vec<Bytes>,
        #[serde(deserialize_with = "small_list::<_, _, MAX_TOKENS>")]
        calendar_proofs: Vec<Bytes>,
    },
    /// From one batch.
    Receipts(#[serde(deserialize_with = "list::<_, _, MAX_RECEIPTS>")] Vec<Item>),
    End {
        receipts: u64,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub format: u32,
    pub ledger: Uuid,
    /// The time of which it has every receipt. `None` if it has only some that were chosen.
    pub period: Option<Period>,
    #[serde(deserialize_with = "small_list::<_, _, MAX_ROTATIONS>")]
    pub rotations: Vec<String>,
}

impl Header {
    pub fn rotation_notes(&self) -> Vec<Vec<u8>> {
        self.rotations.iter().map(|note| note.clone().into()).collect()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Item {
    pub receipt: String,
    /// That the segment's first checkpoint here includes it.
    pub inclusion: Bytes,
    /// `None` for a receipt that is here only to show where the period begins or ends.
    pub body: Option<Bytes>,
    /// The hash of its sealed value.
    pub sealed: Option<Digest>,
    /// The salt and the arguments, in clear.
    pub arguments: Option<Bytes>,
}

impl Item {
    pub fn bytes(&self) -> usize {
        let parts = self.body.iter().chain(&self.arguments).chain([&self.inclusion]);
        self.receipt.len() + parts.map(|part| part.0.len()).sum::<usize>()
    }
}

/// In base64.
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(<&str>::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Refuses a longer list before it takes the memory.
fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>, const MOST: usize>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct List<T>(usize, PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
            let items = std::iter::from_fn(|| items.next_element().transpose());
            Some(items.take(self.0 + 1).collect::<Result<Vec<_>, _>>()?)
                .filter(|items| items.len() <= self.0)
                .ok_or_else(|| de::Error::custom(format_args!("a list has more than {} entries", self.0)))
        }
    }
    deserializer.deserialize_seq(List(MOST, PhantomData))
}

/// What would be a file of its own in a ledger has the same limit here.
fn check_size<E: de::Error>(file: &impl AsRef<[u8]>) -> Result<(), E> {
    let refusal = || E::custom(format_args!("a note or a token is longer than {MAX_SMALL_FILE_BYTES} bytes"));
    (file.as_ref().len() as u64 <= MAX_SMALL_FILE_BYTES).then_some(()).ok_or_else(refusal)
}

fn small<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).and_then(|note| check_size(&note).map(|()| note))
}

fn small_list<'de, D, T, const MOST: usize>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + AsRef<[u8]>,
{
    list::<D, T, MOST>(deserializer).and_then(|files| files.iter().try_for_each(check_size).map(|()| files))
}
