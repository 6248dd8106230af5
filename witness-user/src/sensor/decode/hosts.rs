//! The names that each scope asked a name server for, by the addresses that it got.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use foldhash::HashMap;
use simple_dns::rdata::RData;
use simple_dns::{Packet, PacketFlag};
use witness_common::tables::lane;

use crate::event::Text;

/// When this many are known, the older half is forgotten.
const MOST_ADDRESSES: usize = 16_384;

#[derive(Default)]
pub struct Hosts {
    recent: HashMap<(u32, IpAddr), Text>,
    older: HashMap<(u32, IpAddr), Text>,
}

impl Hosts {
    /// Over TCP the message follows its length, which may have been read with it.
    pub fn learn(&mut self, lane: u32, received: &[u8], is_stream: bool) {
        let framed =
            received.split_first_chunk().filter(|(len, rest)| usize::from(u16::from_be_bytes(**len)) == rest.len());
        let message = framed.filter(|_| is_stream).map_or(received, |(_, message)| message);
        let Some(packet) = Packet::parse(message).ok().filter(|packet| packet.has_flags(PacketFlag::RESPONSE)) else {
            return;
        };
        let [question] = &packet.questions[..] else { return };
        let name: Text = question.qname.to_string().to_ascii_lowercase().as_str().into();
        for answer in &packet.answers {
            let ip: IpAddr = match &answer.rdata {
                RData::A(record) => Ipv4Addr::from(record.address).into(),
                RData::AAAA(record) => Ipv6Addr::from(record.address).to_canonical(),
                _ => continue,
            };
            if self.recent.len() >= MOST_ADDRESSES / 2 {
                self.older = std::mem::take(&mut self.recent);
            }
            self.recent.insert((lane::scope(lane), ip), name.clone());
        }
    }

    pub fn name_of(&self, lane: u32, ip: IpAddr) -> Option<Text> {
        let key = (lane::scope(lane), ip);
        self.recent.get(&key).or_else(|| self.older.get(&key)).cloned()
    }
}
