//! From an event to its action type and risk. Pure, and reads only what is recorded in clear.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::event::{Access, Detail, Form, GapCause, Label, Open, OpenFlag, words};

words! {
    /// The Agent Receipts levels, lowest first.
    Risk {
        Low = "low",
        Medium = "medium",
        High = "high",
        Critical = "critical",
    }
}

words! {
    /// What the rules give an action type to: a class of events, or one end of a segment.
    Class {
        Shell = "shell",
        Inline = "inline",
        Launch = "launch",
        Fork = "fork",
        Exit = "exit",
        Create = "create",
        Write = "write",
        Read = "read",
        List = "list",
        Locate = "locate",
        Loss = "loss",
        Gap = "gap",
        Start = "start",
        Stop = "stop",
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
            Detail::Open(open) => Self::of_open(open),
            Detail::Gap(gap) if matches!(gap.cause, GapCause::Overflow | GapCause::Skipped) => Self::Loss,
            Detail::Gap(_) => Self::Gap,
        }
    }

    fn of_open(open: &Open) -> Self {
        let has = |flag| open.flags.has(flag);
        if has(OpenFlag::PathOnly) {
            Self::Locate
        } else if has(OpenFlag::Created) {
            Self::Create
        } else if open.access != Access::Read || has(OpenFlag::Truncate) {
            // Linux empties a file for `O_RDONLY | O_TRUNC` too.
            Self::Write
        } else if has(OpenFlag::Directory) {
            Self::List
        } else {
            Self::Read
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    #[serde(rename = "type")]
    pub name: Label,
    pub risk: Risk,
}

/// A rules text that gives every class an action.
pub struct Rules {
    text: String,
    actions: BTreeMap<Class, Action>,
}

impl Rules {
    pub fn built_in() -> Self {
        Self::parse(include_str!("default.toml")).expect("the built-in rules are tested")
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            actions: BTreeMap<Class, Action>,
        }
        let File { actions } = toml::from_str(text)?;
        if let Some(class) = Class::ALL.iter().find(|class| !actions.contains_key(class)) {
            bail!("the rules give no action for `{class}`");
        }
        Ok(Self { text: text.to_owned(), actions })
    }

    /// As each segment stores it.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn action(&self, class: Class) -> &Action {
        &self.actions[&class]
    }
}

#[cfg(test)]
mod tests {
    use super::{Class, Rules};
    use crate::event::{Access, Open, OpenFlag, OpenFlags};

    fn action_of(access: Access, flags: &[OpenFlag]) -> String {
        let flags = flags.iter().fold(OpenFlags::default(), |flags, flag| flags.with(*flag, true));
        let class = Class::of_open(&Open { path: "/f".into(), access, flags, error: None });
        Rules::built_in().action(class).name.to_string()
    }

    #[test]
    fn an_open_is_classed_by_what_it_can_do_to_the_file() {
        assert_eq!(action_of(Access::Read, &[]), "filesystem.file.read");
        assert_eq!(action_of(Access::Read, &[OpenFlag::Directory]), "filesystem.directory.list");
        assert_eq!(action_of(Access::Read, &[OpenFlag::Truncate]), "filesystem.file.modify");
        assert_eq!(action_of(Access::ReadWrite, &[]), "filesystem.file.modify");
        assert_eq!(action_of(Access::Write, &[OpenFlag::Created, OpenFlag::Truncate]), "filesystem.file.create");
        assert_eq!(action_of(Access::Read, &[OpenFlag::PathOnly, OpenFlag::Truncate]), "local.witness.file.locate");
    }

    #[test]
    fn rules_that_leave_a_class_out_are_refused() {
        let error = Rules::parse(&Rules::built_in().text().replace("\nfork =", "\n# fork =")).err().unwrap();
        assert_eq!(error.to_string(), "the rules give no action for `fork`");
    }
}
