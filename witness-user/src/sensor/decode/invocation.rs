//! How a program was told what to do: its [`Form`], and the script that it was given.
//!
//! Both are recorded in clear. So an argument is called a script only where the program's own grammar leaves no
//! doubt of it, and a value of some option that we do not know is never taken for one.

use crate::event::{Arguments, Form, last_name};

#[derive(Debug, PartialEq, Eq)]
pub struct Invocation<'a> {
    pub form: Form,
    /// As the argument spells it.
    pub script: Option<&'a [u8]>,
    /// As in `python -m NAME`.
    pub module: Option<&'a [u8]>,
    pub code_on_input: bool,
}

impl From<Form> for Invocation<'_> {
    fn from(form: Form) -> Self {
        Self { form, script: None, module: None, code_on_input: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Runner {
    Shell,
    Interpreter,
    Loader,
}

/// The options of one family of programs. Short ones are letters, which may be joined as in `-lc`.
struct Grammar {
    runner: Runner,
    /// Without any version at the end.
    programs: &'static [&'static str],
    /// The code is in an argument or on standard input.
    code: Options,
    /// The next argument is the option's value.
    valued: Options,
    /// The rest of the same argument is the option's value.
    attached: &'static str,
    /// No script follows.
    ending: Options,
    /// No value follows.
    plain: Options,
}

struct Options(&'static str, &'static [&'static str]);

const NONE: Options = Options("", &[]);

#[rustfmt::skip]
const GRAMMARS: &[Grammar] = &[
    Grammar {
        runner: Runner::Shell,
        programs: &["sh", "ash", "bash", "dash", "rbash", "ksh", "mksh", "zsh", "yash", "posh", "csh", "tcsh", "hush"],
        code: Options("cs", &[]),
        valued: Options("oO", &["rcfile", "init-file"]),
        attached: "",
        ending: Options("", &["version", "help"]),
        plain: Options("abefhiklmnprtuvxBCEHPT", &["login", "noprofile", "norc", "posix", "noediting", "verbose"]),
    },
    Grammar {
        runner: Runner::Shell,
        programs: &["fish", "nu"],
        code: Options("cC", &["command", "commands", "init-command"]),
        valued: NONE,
        attached: "",
        ending: Options("vh", &["version", "help"]),
        plain: Options("il", &["login", "interactive"]),
    },
    Grammar {
        runner: Runner::Interpreter,
        programs: &["python", "pypy"],
        code: Options("c", &[]),
        valued: Options("WX", &["check-hash-based-pycs"]),
        attached: "",
        ending: Options("mVh", &["version", "help"]),
        plain: Options("bBdEiIOPqsSuvx", &[]),
    },
    Grammar {
        runner: Runner::Interpreter,
        programs: &["node", "nodejs"],
        code: Options("ep", &["eval", "print"]),
        valued: Options("rC", &["require", "import", "loader", "conditions", "input-type", "env-file"]),
        attached: "",
        ending: Options("vh", &["version", "help", "test", "run"]),
        plain: Options("ci", &["no-warnings", "enable-source-maps", "expose-gc", "inspect", "watch"]),
    },
    Grammar {
        runner: Runner::Interpreter,
        programs: &["perl"],
        code: Options("eE", &[]),
        valued: Options("I", &[]),
        attached: "CdDFimMx",
        ending: Options("vVh", &[]),
        plain: Options("0123456789acflnpsStTuUwWX", &[]),
    },
    Grammar {
        runner: Runner::Interpreter,
        programs: &["ruby"],
        code: Options("e", &[]),
        valued: Options("CEIr", &[]),
        attached: "FiWx",
        ending: Options("vh", &["version", "help"]),
        plain: Options("0123456789acdlnpsSw", &[]),
    },
    Grammar {
        runner: Runner::Interpreter,
        programs: &["php"],
        code: Options("rRBEa", &["run"]),
        valued: Options("cdz", &[]),
        attached: "",
        ending: Options("vhimS", &["version", "help"]),
        plain: Options("fnq", &[]),
    },
    Grammar {
        runner: Runner::Interpreter,
        programs: &["lua", "luajit"],
        code: Options("e", &[]),
        valued: Options("l", &[]),
        attached: "",
        ending: Options("v", &[]),
        plain: Options("iEW", &[]),
    },
    Grammar {
        runner: Runner::Loader,
        // Any name that starts so, as `ld-linux-x86-64.so.2` does.
        programs: &["ld.so", "ld-linux", "ld-musl", "ld-2."],
        code: NONE,
        valued: Options("", &[
            "library-path", "preload", "audit", "argv0", "inhibit-rpath", "glibc-hwcaps-prepend", "glibc-hwcaps-mask",
        ]),
        attached: "",
        ending: Options("", &["list", "verify", "list-tunables", "list-diagnostics", "version", "help"]),
        plain: Options("", &["inhibit-cache"]),
    },
];

pub fn is_shell(program: &[u8]) -> bool {
    Grammar::of(program).is_some_and(|grammar| grammar.runner == Runner::Shell)
}

/// `program` is the resolved file's name. `interpreted` says that the kernel found a script behind the name used.
pub fn of<'a>(program: &[u8], arguments: &'a Arguments, interpreted: bool) -> Invocation<'a> {
    let mut words = arguments.iter();
    let mut program = program;
    let first = words.next().unwrap_or_default();
    if matches!(program, b"busybox" | b"toybox") {
        // One file is many programs, chosen by the first argument or, if that is its own name, the second.
        let applet = file_name(first);
        program = if applet.starts_with(program) { words.next().unwrap_or_default() } else { applet };
    }
    if interpreted {
        return if is_shell(program) { Form::ShellScript } else { Form::Script }.into();
    }
    Grammar::of(program).map_or(Form::Program.into(), |grammar| grammar.read(&mut words))
}

fn file_name(path: &[u8]) -> &[u8] {
    let name = last_name(path);
    // A login shell.
    name.strip_prefix(b"-").unwrap_or(name)
}

/// What one option means for the arguments after it.
enum Meaning {
    Code,
    Ending,
    Valued,
    Plain,
    Unknown,
}

impl Grammar {
    fn of(program: &[u8]) -> Option<&'static Self> {
        GRAMMARS.iter().find(|grammar| {
            grammar
                .programs
                .iter()
                .filter_map(|name| program.strip_prefix(name.as_bytes()))
                .any(|version| grammar.runner == Runner::Loader || version.first().is_none_or(u8::is_ascii_digit))
        })
    }

    fn read<'a>(&self, words: &mut dyn Iterator<Item = &'a [u8]>) -> Invocation<'a> {
        let mut doubtful = false;
        let operand = loop {
            let Some(word) = words.next() else { break None };
            let meaning = match word {
                b"--" => break words.next(),
                [b'-', b'-', name @ ..] => self.long(name),
                [b'-', letters @ ..] if !letters.is_empty() => self.short(letters),
                [b'+', letters @ ..] if self.runner == Runner::Shell => self.short(letters),
                // Perhaps the value of the option that we did not know, with more options behind it.
                _ if doubtful => {
                    let code = words.map_while(|word| word.strip_prefix(b"-")).any(|option| self.is_code(option));
                    return if code { self.code() } else { self.script(None) };
                }
                operand => break Some(operand),
            };
            match meaning {
                Meaning::Code => {
                    let code_on_input = self.runner == Runner::Shell && !word.contains(&b'c') && word.contains(&b's');
                    return Invocation { code_on_input, ..self.code() };
                }
                Meaning::Ending => {
                    let is_module = !doubtful && word.ends_with(b"m") && self.programs.contains(&"python");
                    return Invocation { module: words.next().filter(|_| is_module), ..Form::Program.into() };
                }
                Meaning::Valued => drop(words.next()),
                Meaning::Unknown => doubtful = true,
                Meaning::Plain => {}
            }
        };
        match operand {
            None | Some(b"-") => Invocation { code_on_input: self.runner != Runner::Loader, ..self.code() },
            // The loader runs the program, which may be a shell in its turn.
            Some(program) if self.runner == Runner::Loader => {
                let form = Self::of(file_name(program))
                    .filter(|inner| inner.runner != Runner::Loader)
                    .map_or(Form::Program, |inner| inner.read(words).form);
                Invocation { script: Some(program), ..form.into() }
            }
            script => self.script(script.filter(|_| !doubtful)),
        }
    }

    fn is_code(&self, option: &[u8]) -> bool {
        matches!(option.strip_prefix(b"-").map_or_else(|| self.short(option), |name| self.long(name)), Meaning::Code)
    }

    fn long(&self, option: &[u8]) -> Meaning {
        let name = option.split(|byte| *byte == b'=').next().unwrap_or_default();
        let among = |options: &Options| options.1.iter().any(|known| known.as_bytes() == name);
        match () {
            () if among(&self.code) => Meaning::Code,
            () if among(&self.ending) => Meaning::Ending,
            () if among(&self.plain) || name.len() < option.len() => Meaning::Plain,
            () if among(&self.valued) => Meaning::Valued,
            () => Meaning::Unknown,
        }
    }

    fn short(&self, letters: &[u8]) -> Meaning {
        let mut meaning = Meaning::Plain;
        for (index, letter) in letters.iter().enumerate() {
            let among = |known: &str| known.as_bytes().contains(letter);
            match () {
                () if among(self.code.0) => return Meaning::Code,
                () if among(self.ending.0) => return Meaning::Ending,
                // A shell takes the value from the next argument wherever the letter stands.
                () if among(self.valued.0) && (self.runner == Runner::Shell || index + 1 == letters.len()) => {
                    meaning = if matches!(meaning, Meaning::Plain) { Meaning::Valued } else { Meaning::Unknown };
                }
                () if among(self.valued.0) || among(self.attached) => break,
                () if among(self.plain.0) => {}
                () => meaning = Meaning::Unknown,
            }
        }
        meaning
    }

    fn code(&self) -> Invocation<'static> {
        Invocation::from(match self.runner {
            Runner::Shell => Form::Command,
            Runner::Interpreter => Form::Inline,
            Runner::Loader => Form::Program,
        })
    }

    fn script<'a>(&self, script: Option<&'a [u8]>) -> Invocation<'a> {
        let form = match self.runner {
            Runner::Shell => Form::ShellScript,
            Runner::Interpreter => Form::Script,
            Runner::Loader => Form::Program,
        };
        Invocation { script, ..form.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::{Invocation, of};
    use crate::event::Form::{self, Command, Inline, Program, Script, ShellScript};
    use crate::testing::arguments;

    fn check(cases: &[(&str, Form, Option<&str>)]) {
        for (line, form, script) in cases {
            let words: Vec<_> = line.split(' ').collect();
            let arguments = arguments(&words);
            let found = of(words[0].as_bytes(), &arguments, false);
            assert_eq!((found.form, found.script), (*form, script.map(str::as_bytes)), "{line}");
        }
    }

    #[test]
    fn code_on_input_and_modules_are_told_apart_from_other_code() {
        for (line, on_input, module) in [
            ("bash", true, None),
            ("bash -s -- --yes", true, None),
            ("bash -c ls", false, None),
            ("python3 -", true, None),
            ("python3 -c code", false, None),
            ("python3 -Im pip install", false, Some(&b"pip"[..])),
            ("php -m SECRET", false, None),
        ] {
            let words: Vec<_> = line.split(' ').collect();
            let arguments = arguments(&words);
            let Invocation { code_on_input, module: found, .. } = of(words[0].as_bytes(), &arguments, false);
            assert_eq!((code_on_input, found), (on_input, module), "{line}");
        }
    }

    #[test]
    fn shells_and_interpreters_are_read_by_their_own_grammar() {
        check(&[
            ("bash --noprofile --norc -c ls", Command, None),
            ("bash -lc ls", Command, None),
            ("bash -euo pipefail -c ls", Command, None),
            ("dash", Command, None),
            ("bash +x -o errexit run.sh -c", ShellScript, Some("run.sh")),
            ("bash --version", Program, None),
            ("busybox sh -c ls", Command, None),
            ("busybox ls -c", Program, None),
            ("python3.11 -Bc code", Inline, None),
            ("python3.11 -", Inline, None),
            ("python3.11 -Wignore -u a.py -c", Script, Some("a.py")),
            ("python3.11 -m pip -c x", Program, None),
            ("node --eval=code", Inline, None),
            ("node --max-old-space-size=9 -- a.js", Script, Some("a.js")),
            ("perl5.36.0 -Mstrict -lne code", Inline, None),
            ("perl -MData::Dumper a.pl", Script, Some("a.pl")),
            ("sha256sum -c sums", Program, None),
            ("ld-linux-x86-64.so.2 --library-path lib /bin/true", Program, Some("/bin/true")),
            ("ld-linux-x86-64.so.2 /bin/sh -c ls", Command, Some("/bin/sh")),
        ]);
    }

    #[test]
    fn an_argument_that_may_be_a_secret_is_never_called_the_script() {
        check(&[
            ("bash -s SECRET", Command, None),
            ("bash -c ls SECRET", Command, None),
            ("python3 - SECRET", Inline, None),
            ("python3 -X SECRET a.py", Script, Some("a.py")),
            ("node --title SECRET a.js", Script, None),
            ("node --title SECRET -e code", Inline, None),
            ("php -Q SECRET", Script, None),
            ("ld.so --new-option SECRET /bin/true", Program, None),
        ]);
    }
}
