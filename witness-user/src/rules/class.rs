//! The classes of event, to each of which the rules give an action type and a risk.

use crate::event::{Call, Detail, Flag, Form, GapCause, HoldChange, Operation, Protocol, Stage, words};

words! {
    /// What the rules give an action type to: a class of events, one end of a segment, or upkeep.
    Class {
        Shell = "shell",
        Inline = "inline",
        Launch = "launch",
        Fork = "fork",
        Exit = "exit",
        HandOff = "hand-off",
        Move = "move",
        SetUid = "setuid",
        Trace = "trace",
        Signal = "signal",
        Mount = "mount",
        Bpf = "bpf",
        Connect = "connect",
        Listen = "listen",
        Socket = "socket",
        Delete = "delete",
        Rmdir = "rmdir",
        Rename = "rename",
        Link = "link",
        Attribute = "attribute",
        Mkdir = "mkdir",
        Create = "create",
        Write = "write",
        Read = "read",
        List = "list",
        Locate = "locate",
        Brake = "brake",
        Clock = "clock",
        Entry = "entry",
        Request = "request",
        Intent = "intent",
        Allowed = "allowed",
        Denied = "denied",
        Result = "result",
        Missed = "missed",
        Query = "query",
        Breach = "breach",
        Pause = "pause",
        Resume = "resume",
        Thaw = "thaw",
        Loss = "loss",
        Gap = "gap",
        Start = "start",
        Stop = "stop",
        Rotate = "rotate",
        Forget = "forget",
        Prune = "prune",
    }
}

impl Class {
    pub fn of(detail: &Detail) -> Self {
        match detail {
            Detail::Fork => Self::Fork,
            Detail::Exit(_) => Self::Exit,
            Detail::Exec(exec) => match exec.form {
                Form::Command | Form::ShellScript => Self::Shell,
                Form::Inline => Self::Inline,
                Form::Script | Form::Program => Self::Launch,
            },
            Detail::Call(call) => Self::of_call(call),
            Detail::Gap(gap) if matches!(gap.cause, GapCause::Overflow | GapCause::Skipped | GapCause::Storage) => {
                Self::Loss
            }
            Detail::Gap(_) => Self::Gap,
            Detail::Brake { .. } => Self::Brake,
            Detail::Clock { .. } => Self::Clock,
            Detail::Claim(claim) => match claim.stage() {
                Stage::Entry => Self::Entry,
                Stage::Request => Self::Request,
                Stage::Intent => Self::Intent,
                Stage::Allowed => Self::Allowed,
                Stage::Denied => Self::Denied,
                Stage::Result => Self::Result,
                Stage::Missed => Self::Missed,
            },
            Detail::Query(_) => Self::Query,
            Detail::Breach(_) => Self::Breach,
            Detail::Hold(hold) => match hold.change {
                HoldChange::Paused { .. } => Self::Pause,
                HoldChange::Resumed { .. } => Self::Resume,
                HoldChange::Thawed => Self::Thaw,
            },
        }
    }

    pub fn of_call(call @ Call { operation, flags, .. }: &Call) -> Self {
        match operation {
            Operation::Open { .. } if flags.has(Flag::PathOnly) => Self::Locate,
            Operation::Open { .. } if flags.has(Flag::Created) => Self::Create,
            Operation::Open { .. } if call.opens_to_write() => Self::Write,
            Operation::Open { .. } if flags.has(Flag::Directory) => Self::List,
            Operation::Open { .. } => Self::Read,
            Operation::FailedExec { .. } => Self::Launch,
            Operation::Delete { .. } if flags.has(Flag::Directory) => Self::Rmdir,
            Operation::Delete { .. } => Self::Delete,
            Operation::Mkdir { .. } => Self::Mkdir,
            Operation::Rename { .. } => Self::Rename,
            Operation::Link { .. } => Self::Link,
            Operation::Attribute { .. } => Self::Attribute,
            Operation::Connect(endpoint) if endpoint.protocol == Protocol::Unix => Self::Socket,
            Operation::Connect(_) => Self::Connect,
            Operation::Listen(_) => Self::Listen,
            Operation::SetUid { .. } => Self::SetUid,
            Operation::Trace(_) => Self::Trace,
            Operation::Signal { .. } => Self::Signal,
            Operation::Mount { .. } | Operation::Unmount { .. } => Self::Mount,
            Operation::Bpf { .. } => Self::Bpf,
            Operation::Move { .. } => Self::Move,
            Operation::HandOff { .. } => Self::HandOff,
        }
    }

    pub fn is_exec(self) -> bool {
        matches!(self, Self::Shell | Self::Inline | Self::Launch)
    }

    pub fn changes_files(self) -> bool {
        (Self::Delete..=Self::Write).contains(&self)
    }

    /// Whether its events leave everything as it was.
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Read | Self::List | Self::Locate)
    }
}

#[cfg(test)]
mod tests {
    use super::Class;
    use crate::event::{Access, Call, Flag, Flags, Operation};
    use crate::rules::Rules;

    fn action_of(access: Access, flags: &[Flag]) -> String {
        let flags = flags.iter().fold(Flags::default(), |flags, flag| flags.with(*flag, true));
        let class =
            Class::of_call(&Call { operation: Operation::Open { path: "/a".into(), access }, flags, error: None });
        Rules::built_in().action(class).name.to_string()
    }

    #[test]
    fn an_open_is_classed_by_what_it_can_do_to_the_file() {
        assert_eq!(action_of(Access::Read, &[]), "filesystem.file.read");
        assert_eq!(action_of(Access::Read, &[Flag::Directory]), "filesystem.directory.list");
        assert_eq!(action_of(Access::Read, &[Flag::Truncate]), "filesystem.file.modify");
        assert_eq!(action_of(Access::ReadWrite, &[]), "filesystem.file.modify");
        assert_eq!(action_of(Access::Write, &[Flag::Created, Flag::Truncate]), "filesystem.file.create");
        assert_eq!(action_of(Access::Read, &[Flag::PathOnly, Flag::Truncate]), "local.witness.file.locate");
    }
}
