//! What an event does, in the words of a rule's `on`.

use super::Class;
use crate::event::{Access, Attribute, Call, Detail, Flag, GapCause, Operation, words};

words! {
    Deed {
        Read = "read",
        List = "list",
        Write = "write",
        Delete = "delete",
        Rename = "rename",
        Link = "link",
        Mkdir = "mkdir",
        Attribute = "attribute",
        Change = "change",
        Exec = "exec",
        Connect = "connect",
        Socket = "socket",
        Listen = "listen",
        SetUid = "setuid",
        Trace = "trace",
        Signal = "signal",
        Mount = "mount",
        Bpf = "bpf",
        Move = "move",
        HandOff = "hand-off",
        Breach = "breach",
        Pause = "pause",
        Thaw = "thaw",
    }
}

impl Deed {
    pub fn all_of(detail: &Detail) -> &'static [Self] {
        match (Class::of(detail), detail) {
            (Class::Write, Detail::Call(Call { operation: Operation::Open { access, .. }, flags, .. }))
                if *access == Access::ReadWrite && !flags.has(Flag::Truncate) =>
            {
                &[Self::Read, Self::Write, Self::Change]
            }
            (_, Detail::Call(Call { operation: Operation::Attribute { attribute: Attribute::Size(_), .. }, .. })) => {
                &[Self::Write, Self::Attribute, Self::Change]
            }
            (_, Detail::Gap(gap)) if gap.cause == GapCause::HandOff => &[Self::HandOff],
            (class, _) => Self::of_class(class),
        }
    }

    fn of_class(class: Class) -> &'static [Self] {
        match class {
            Class::Read => &[Self::Read],
            Class::List => &[Self::List],
            Class::Create | Class::Write => &[Self::Write, Self::Change],
            Class::Delete | Class::Rmdir => &[Self::Delete, Self::Change],
            Class::Rename => &[Self::Rename, Self::Change],
            Class::Link => &[Self::Link, Self::Change],
            Class::Mkdir => &[Self::Mkdir, Self::Change],
            Class::Attribute => &[Self::Attribute, Self::Change],
            Class::Shell | Class::Inline | Class::Launch => &[Self::Exec],
            Class::Connect => &[Self::Connect],
            Class::Socket => &[Self::Socket],
            Class::Listen => &[Self::Listen],
            Class::SetUid => &[Self::SetUid],
            Class::Trace => &[Self::Trace],
            Class::Signal => &[Self::Signal],
            Class::Mount => &[Self::Mount],
            Class::Bpf => &[Self::Bpf],
            Class::Move => &[Self::Move],
            Class::HandOff => &[Self::HandOff],
            Class::Breach => &[Self::Breach],
            Class::Pause => &[Self::Pause],
            Class::Thaw => &[Self::Thaw],
            _ => &[],
        }
    }
}
