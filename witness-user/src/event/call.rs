//! What a process asked of the kernel, and how that went.

use serde::{Deserialize, Serialize};

use super::{Flag, Flags, Kind, Label, Text, words};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Call {
    pub operation: Operation,
    pub flags: Flags,
    /// The errno's name, if it failed.
    pub error: Option<Label>,
}

impl Call {
    /// Whether it is an open that can change its file. Linux empties one for `O_RDONLY | O_TRUNC` too.
    pub fn opens_to_write(&self) -> bool {
        let Operation::Open { access, .. } = self.operation else { return false };
        !self.flags.has(Flag::PathOnly)
            && (access != Access::Read || self.flags.has(Flag::Truncate) || self.flags.has(Flag::Created))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Operation {
    Open {
        path: Text,
        access: Access,
    },
    FailedExec {
        path: Text,
    },
    Delete {
        path: Text,
    },
    Mkdir {
        path: Text,
    },
    Rename {
        path: Text,
        to: Text,
    },
    /// `to` is the new name.
    Link {
        path: Text,
        to: Text,
    },
    Attribute {
        path: Text,
        attribute: Attribute,
    },
    Connect(Box<Endpoint>),
    Listen(Box<Endpoint>),
    SetUid {
        uid: u32,
    },
    /// Attaching to another process, or reaching into its memory.
    Trace(Target),
    Signal {
        target: Target,
        signal: u8,
    },
    Mount {
        source: Text,
        path: Text,
    },
    Unmount {
        path: Text,
    },
    Bpf {
        command: Label,
    },
    /// The actor is the process that moved, whoever moved it.
    Move {
        cgroup: Text,
    },
    /// A request to systemd, whose unit is watched from now on.
    HandOff {
        unit: Label,
    },
}

impl Operation {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Open { .. } => Kind::Open,
            Self::FailedExec { .. } => Kind::Exec,
            Self::Delete { .. } => Kind::Delete,
            Self::Mkdir { .. } => Kind::Mkdir,
            Self::Rename { .. } => Kind::Rename,
            Self::Link { .. } => Kind::Link,
            Self::Attribute { .. } => Kind::Attribute,
            Self::Connect(_) => Kind::Connect,
            Self::Listen(_) => Kind::Listen,
            Self::SetUid { .. } => Kind::SetUid,
            Self::Trace(_) => Kind::Trace,
            Self::Signal { .. } => Kind::Signal,
            Self::Mount { .. } => Kind::Mount,
            Self::Unmount { .. } => Kind::Unmount,
            Self::Bpf { .. } => Kind::Bpf,
            Self::Move { .. } => Kind::Move,
            Self::HandOff { .. } => Kind::HandOff,
        }
    }

    pub fn path(&self) -> Option<&Text> {
        match self {
            Self::Open { path, .. }
            | Self::FailedExec { path }
            | Self::Delete { path }
            | Self::Mkdir { path }
            | Self::Rename { path, .. }
            | Self::Link { path, .. }
            | Self::Attribute { path, .. }
            | Self::Mount { path, .. }
            | Self::Unmount { path } => Some(path),
            _ => None,
        }
    }

    pub fn to(&self) -> Option<&Text> {
        if let Self::Rename { to, .. } | Self::Link { to, .. } = self { Some(to) } else { None }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        if let Self::Connect(endpoint) | Self::Listen(endpoint) = self { Some(endpoint) } else { None }
    }

    pub fn target(&self) -> Option<&Target> {
        if let Self::Trace(target) | Self::Signal { target, .. } = self { Some(target) } else { None }
    }

    /// Every text in it that can be long.
    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        let other = match self {
            Self::Mount { source: text, .. } | Self::Move { cgroup: text } => Some(text),
            _ => self.endpoint().map(|endpoint| &endpoint.address).or(self.target().map(|target| &target.program)),
        };
        self.path().into_iter().chain(self.to()).chain(other)
    }
}

words! {
    Access {
        Read = "read",
        Write = "write",
        ReadWrite = "read-write",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Attribute {
    Size(u64),
    Mode(u16),
    /// `None` for an id that is left as it is.
    Owner {
        uid: Option<u32>,
        gid: Option<u32>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub protocol: Protocol,
    /// `ip:port`, a socket's path, or `@` and an abstract name.
    pub address: Text,
    /// The name that the scope asked a name server for, and got this address.
    pub host: Option<Text>,
    /// The name of the process behind a Unix socket, if it is outside the scope.
    pub listener: Option<Text>,
}

impl Endpoint {
    /// The first has no brackets, and the second has its colon.
    pub fn ip_and_port(&self) -> (&[u8], &[u8]) {
        let address = self.address.bytes();
        let (ip, port) = address.split_at(memchr::memrchr(b':', address).unwrap_or(address.len()));
        (ip.strip_prefix(b"[").and_then(|ip| ip.strip_suffix(b"]")).unwrap_or(ip), port)
    }
}

words! {
    Protocol {
        Tcp = "tcp",
        Udp = "udp",
        /// Raw, ICMP and the like.
        Ip = "ip",
        Unix = "unix",
        Other = "other",
    }
}

/// Another process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// As `kill` takes it, where it is flagged as named.
    pub pid: i32,
    /// Empty if it is not known.
    pub program: Text,
}
