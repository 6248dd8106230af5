//! Taking a record apart.

use bytemuck::Pod;
use witness_common::record::{self, Header, Object, Socket, end, kind, phase};

use super::path::Place;
use crate::sensor::mounts::Mounts;

/// A record, and how much of it has been read.
pub struct Reader<'a> {
    record: &'a [u8],
    at: usize,
}

/// A file, or a directory and a name.
#[derive(Default)]
pub struct Named {
    pub start: Place,
    pub name: Option<Vec<u8>>,
}

impl Named {
    /// An empty name means the descriptor's own file, or else is refused.
    pub fn place(self) -> Place {
        match self.name {
            Some(name) => self.start.join(&name),
            None => self.start,
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(record: &'a [u8]) -> Self {
        Self { record, at: 0 }
    }

    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let bytes = self.record.get(self.at..)?.get(..len)?;
        self.at += len;
        Some(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.record.get(self.at..).unwrap_or_default()
    }

    pub fn fixed<T: Pod>(&mut self) -> Option<T> {
        self.bytes(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    pub fn object(&mut self, mounts: &mut Mounts) -> Option<Named> {
        self.at = self.at.next_multiple_of(8);
        let object: Object = self.fixed()?;
        let (names, above) = (self.bytes(object.len.into())?, self.bytes(object.above.into())?);
        let name = self.bytes(object.name_len.into())?;
        let mut start = Place::of_walk(&object, names);
        // An absolute name leads through the process's own mounts, which are not known here.
        let is_root = object.end == end::ROOT && names.is_empty();
        if object.device != 0 && !is_root {
            start = start.at_home(&object, names, above, mounts);
        }
        Some(Named { start, name: (object.named != 0).then(|| name.strip_suffix(b"\0").unwrap_or(name).to_vec()) })
    }
}

/// A [`record::Call`] and what follows it.
pub struct RawCall {
    pub header: Header,
    pub key: u64,
    pub numbers: [u64; 2],
    pub socket: Option<Box<Socket>>,
    pub objects: [Option<Named>; 2],
}

impl RawCall {
    pub fn read(reader: &mut Reader, mounts: &mut Mounts) -> Option<Self> {
        let record::Call { header, key, numbers } = reader.fixed()?;
        let is_bare = header.phase == phase::RESULT && reader.rest().is_empty();
        let has_socket = matches!(header.kind, kind::CONNECT..=kind::LISTEN | kind::RECEIVED) && !is_bare;
        let socket = if has_socket { Some(Box::new(reader.fixed()?)) } else { None };
        let mut objects = [None, None];
        for object in objects.get_mut(..header.objects.into())? {
            *object = Some(reader.object(mounts)?);
        }
        Some(Self { header, key, numbers, socket, objects })
    }

    /// Takes what a later record of the same call knows better.
    pub fn improve(&mut self, later: Self) {
        self.header = Header { rank: self.header.rank, ..later.header };
        match (&mut self.socket, later.socket) {
            (Some(socket), Some(better)) if better.family != 0 => {
                **socket = Socket { passed: socket.passed, ..*better };
                // With no name of its own, the later record's directory may not be the one that the name starts from.
                if better.bound.len != 0 || self.objects[0].is_none() {
                    self.objects = later.objects;
                }
            }
            (None, _) if later.objects.iter().flatten().any(|object| !object.start.is_absent()) => {
                self.objects = later.objects;
                self.numbers[1] |= later.numbers[1];
            }
            _ => {}
        }
    }
}
