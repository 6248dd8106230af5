//! JSON that anyone may have written, as a [`Value`].
//!
//! `Value`'s own reader takes a member with a certain name as an order to parse its string afresh, and so has no
//! real limit of depth. This one stops at serde_json's 127 levels.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

const LARGEST_EXACT_INTEGER: u64 = 1 << 53;

pub fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes).map(|Json::<false>(value)| value)
}

/// Only what every parser reads alike. A member that is null counts as absent, as Agent Receipts has it.
pub fn parse_strictly(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes).map(|Json::<true>(value)| value)
}

/// For `#[serde(deserialize_with)]`.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Json::<false>::deserialize(deserializer).map(|Json(value)| value)
}

struct Json<const IS_STRICT: bool>(Value);

impl<'de, const IS_STRICT: bool> Deserialize<'de> for Json<IS_STRICT> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Value::Null)).map(Self)
    }
}

impl<const IS_STRICT: bool> Json<IS_STRICT> {
    fn integer<E: de::Error>(magnitude: u64, number: impl Into<Value>) -> Result<Value, E> {
        (!IS_STRICT || magnitude <= LARGEST_EXACT_INTEGER)
            .then(|| number.into())
            .ok_or_else(|| E::custom("a number is too large to sign"))
    }
}

impl<'de, const IS_STRICT: bool> Visitor<'de> for Json<IS_STRICT> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        Self::integer(value, value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        Self::integer(value.unsigned_abs(), value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Self(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((name, Self(value))) = members.next_entry::<String, _>()? {
            if IS_STRICT && object.contains_key(&name) {
                return Err(de::Error::custom(format_args!("`{name}` is given twice")));
            }
            object.insert(name, value);
        }
        object.retain(|_, value| !(IS_STRICT && value.is_null()));
        Ok(object.into())
    }
}
