//! Hiding recognisable credentials in a command line.
//!
//! `redact_secret` knows tokens by their shape. The patterns here know them by their place, whether that is an
//! argument of its own or a word inside a shell's command.

use std::ops::Range;
use std::sync::LazyLock;

use redact_secret::BuiltInRegistry;
use regex::bytes::{Regex, RegexBuilder};

use crate::event::{Arguments, CommandLine};

const MASK: &[u8] = b"***";
const MOST_ASSIGNMENTS: usize = 64;

/// Names that say their value is secret.
const SECRET_NAME: &str = concat!(
    r"(?i:[\w.-]*(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|auth|bearer|cookie|signature",
    r"|(?:api|access|secret|private|account|license)[_-]?key)|[\w.-]*\w[_-](?:key|pat|pw))"
);
/// A quote, also as it looks after being quoted again for `eval` or `sh -c`.
const QUOTE: &str = r#"(?:'\\''|'"'"'|\\?"|')"#;
/// The rest of one simple command.
const SAME_COMMAND: &str = r"[^\n;|&]*?";
const SPACE: &str = r"[ \t\x00]";

/// In each pattern, the one group that matches is the secret.
static PLACES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    // A word that starts with `$` or a backtick says where a secret comes from, which is worth seeing.
    // A quoted one ends at a new line or a substitution, which could hold commands.
    let word = r#"(?:(?:'\\''|'"'"'|')([^'\n\x00]+)|\\?"([^"$`\n\x00](?:[^"$`\n\x00]|\$[^("`\n\x00])*)|([^\s\x00'"$`;&|][^\s\x00'";&|]*))"#;
    // A whole argument, or a word.
    let next = format!(r"(?:\x00([^\x00]+)|[ \t]+{word})");
    let program = |names: &str| format!(r"(?:^|[^\w.-])(?:{names})(?:{SPACE}{SAME_COMMAND})?{SPACE}");
    let value = format!(r"(?:{next}|=?{word})");
    [
        format!(r#"(?:^|[\s\x00'"])--?{SECRET_NAME}{next}"#),
        // The first branch passes over a shell's command, where an assignment ends with its word.
        format!(r"\x00-\w*c\x00[^\x00]*|\x00{SECRET_NAME}=([^\x00]+)"),
        format!(r"\b{SECRET_NAME}={word}"),
        // These names also have harmless values, as in `sort --key=2`, and those are short.
        r#"(?:\b(?i:key|sig)=|--key[ \t\x00]+)[\\'"]*([^\s\x00'"$`;&|]{6,})"#.to_owned(),
        format!(r#"{QUOTE}{SECRET_NAME}{QUOTE} *: *{word}"#),
        r#"(?i:authorization|[\w-]*-(?:key|token|secret)): *((?:[A-Za-z]+ +)?[^\s\x00'";&|(`]+)"#.to_owned(),
        r#"(?i:cookie): *((?:[\w.-]+=[^\s\x00'";]*(?:; *)?)+)"#.to_owned(),
        r#"\w://[^\s\x00/:@'"]*:([^\s\x00/'"]+)@"#.to_owned(),
        r#"https?://([^\s\x00/:@'"]{16,})@"#.to_owned(),
        format!(r"{}(?:-[a-zA-Z]*[uU]|--(?:proxy-)?user)\x00[^\x00:]*:([^\x00]+)", program("curl")),
        format!(
            r#"{}(?:-[a-zA-Z]*[uU]|--(?:proxy-)?user)[ \t=]*{QUOTE}?[^\s\x00:'"]*:([^\s\x00'"]+)"#,
            program("curl")
        ),
        format!(r"{}-p{word}", program(r"mysql\w*|mariadb[\w-]*|7za?|rar|unrar")),
        format!(r"{}-p{value}", program(r"sshpass|(?:docker|podman|helm|az|oc)[ \t\x00]+login|mongo\w*")),
        format!(r"{}-a{next}", program("redis-cli|valkey-cli")),
        format!(r"{}-P{next}", program("zip|unzip|mosquitto_[ps]ub")),
        format!(r"{}-k{next}", program("openssl")),
        format!(r"\bpass:{word}"),
        format!(r"{SPACE}set{SPACE}+[^\s\x00]*?{SECRET_NAME}{next}"),
    ]
    .iter()
    .map(|pattern| RegexBuilder::new(pattern).unicode(false).build().expect("the patterns are tested"))
    .collect()
});

static SHAPES: LazyLock<BuiltInRegistry> =
    LazyLock::new(|| BuiltInRegistry::with_built_in().expect("the built-in detectors are valid"));

/// The arguments, each in its place, with `***` for what looks like a credential.
pub fn masked(arguments: &Arguments) -> CommandLine {
    let bytes = arguments.bytes();
    let mut secrets = secrets(bytes);
    secrets.sort_by_key(|secret| secret.start);
    let (mut output, mut copied) = (Vec::new(), 0);
    for secret in secrets {
        if secret.start > copied || output.is_empty() {
            output.extend([&bytes[copied..secret.start], MASK].concat());
        }
        copied = copied.max(secret.end);
    }
    output.extend(&bytes[copied..]);
    Arguments::new(output).revealed()
}

/// Where in the bytes of some arguments there seems to be a credential. The places may overlap.
pub fn secrets(bytes: &[u8]) -> Vec<Range<usize>> {
    by_place(bytes).chain(by_shape(bytes)).collect()
}

fn by_place(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    (PLACES.iter().flat_map(move |pattern| pattern.captures_iter(bytes)))
        .filter_map(|groups| groups.iter().skip(1).flatten().next().map(|secret| secret.range()))
}

fn by_shape(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    // The same length as the bytes, so that ranges carry over. Credentials are ASCII.
    let mut text = Vec::from_iter(bytes.iter().map(|byte| match byte {
        0 => b'\n',
        1..0x80 => *byte,
        _ => b'?',
    }));
    shorten_lines(&mut text);
    let text = String::from_utf8_lossy(&text);
    let found = match SHAPES.scan(&text, &redact_secret::DefaultPolicy) {
        Ok(findings) => findings.iter().map(|finding| finding.range().start()..finding.range().end()).collect(),
        // Past the scanner's limits nothing is known to be harmless.
        Err(_) => Vec::from_iter(std::iter::once(0..bytes.len())),
    };
    found.into_iter().flat_map(move |range| within_arguments(bytes, range))
}

/// The scanner reads a whole line again for each assignment in it. Lines are broken between words where that can be.
fn shorten_lines(text: &mut [u8]) {
    let (mut assignments, mut between_words) = (0, None);
    for index in 0..text.len() {
        match text[index] {
            b'\n' => (assignments, between_words) = (0, None),
            b' ' | b',' | b';' | b'&' => between_words = Some(index),
            b'=' | b':' if assignments < MOST_ASSIGNMENTS => assignments += 1,
            b'=' | b':' => {
                text[between_words.take().unwrap_or(index)] = b'\n';
                assignments = 1;
            }
            _ => {}
        }
    }
}

/// Splits a range at each NUL, so that masking never joins two arguments.
fn within_arguments(bytes: &[u8], range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    bytes[range].split(|byte| *byte == 0).filter_map(move |part| {
        let part = start..start + part.len();
        start = part.end + 1;
        (!part.is_empty()).then_some(part)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop_assert_eq, proptest};

    use super::masked;
    use crate::testing::{arguments, seeded};

    fn shown(words: &[&str]) -> Vec<String> {
        masked(&arguments(words)).0.iter().map(|word| String::from_utf8(word.bytes().to_vec()).unwrap()).collect()
    }

    #[test]
    fn a_credential_is_hidden_as_an_argument_and_inside_a_shell_command() {
        let commands: &[&[&str]] = &[
            &["tool", "--password", "hunter2", "next"],
            &["tool", "--token=hunter2", "next"],
            &["tool", "--api-key", "hunter2", "next"],
            &["tool", "--key", "hunter2", "next"],
            &["curl", "http://localhost/me?page=2&key=hunter2", "next"],
            &["env", "AWS_SECRET_ACCESS_KEY=hunter2", "next"],
            &["env", "PGPASSWORD=hunter2", "next"],
            &["mysql", "-u", "root", "-phunter2", "next"],
            &["/usr/bin/sshpass", "-p", "hunter2", "next"],
            &["docker", "login", "-u", "me", "-p", "hunter2", "next"],
            &["redis-cli", "-a", "hunter2", "next"],
            &["curl", "-su", "bob:hunter2", "next"],
            &["curl", "-H", "Authorization: Bearer hunter2", "next"],
            &["curl", "-H", "X-Api-Key: hunter2", "next"],
            &["curl", "http://localhost/me?api_key=hunter2&page=2", "next"],
            &["curl", "-d", r#"{"password": "hunter2"}"#, "next"],
            &["psql", "postgres://app:hunter2@localhost/app", "next"],
            &["openssl", "rsa", "-passin", "pass:hunter2", "next"],
            &["aws", "configure", "set", "aws_secret_access_key", "hunter2", "next"],
        ];
        for command in commands {
            let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
            let word = |word: &&str| if word.contains([' ', '&']) { quote(word) } else { (*word).to_owned() };
            let line = command.iter().map(word).collect::<Vec<_>>().join(" ");
            let wrapped = format!("export A=1; eval {}", quote(&line));
            for words in [command, &["sh", "-c", &line][..], &["bash", "-c", &wrapped]] {
                let shown = shown(words).join(" ");
                assert!(!shown.contains("hunter2") && shown.contains("***") && shown.contains("next"), "{shown}");
            }
        }
    }

    #[test]
    fn a_whole_argument_is_hidden_whatever_it_holds() {
        assert_eq!(shown(&["tool", "--password", "two words;'x"]), ["tool", "--password", "***"]);
        assert_eq!(shown(&["tool", "--password=two words;'x"]), ["tool", "--password=***"]);
    }

    #[test]
    fn a_token_is_known_by_its_shape_anywhere() {
        let token = format!("ghp_{}", "Ab1".repeat(12));
        assert_eq!(shown(&["echo", &format!("é {token} é")]), ["echo", "é *** é"]);
    }

    #[test]
    fn ordinary_commands_are_left_alone() {
        let commands: &[&[&str]] = &[
            &["mkdir", "-p", "a/b"],
            &["ssh", "-p", "2222", "host"],
            &["docker", "run", "-u", "1000:1000", "-p", "80:80", "image"],
            &["docker", "login", "--password-stdin", "registry"],
            &["git", "commit", "--author", "me", "-m", "fix the token parser"],
            &["sh", "-c", "cat /etc/passwd; grep -r password src"],
            &["sort", "--key=2", "file"],
        ];
        for command in commands {
            assert_eq!(shown(command), *command);
        }
    }

    /// Otherwise an agent could hide any command from the default view by naming a variable.
    #[test]
    fn a_mask_does_not_swallow_the_commands_after_it() {
        for (command, expected) in [
            ("TOKEN=x; rm -rf data", "TOKEN=***; rm -rf data"),
            ("# TOKEN='x\nrm -rf data", "# TOKEN='***\nrm -rf data"),
            ("TOKEN=\"a$b$(rm -rf data)\"", "TOKEN=\"***$(rm -rf data)\""),
            ("TOKEN=x rm -rf data", "TOKEN=*** rm -rf data"),
            ("echo Authorization: x; rm -rf data", "echo Authorization: ***; rm -rf data"),
        ] {
            assert_eq!(shown(&["sh", "-c", command])[2], expected);
        }
    }

    #[test]
    fn a_line_of_many_assignments_is_scanned_in_pieces_and_no_token_is_lost_between_them() {
        let token = format!("ghp_{}", "Ab1".repeat(12));
        let line = format!("x={token} ").repeat(1000);
        assert!(!shown(&["echo", &line])[1].contains(&token));
        for mut text in [line, "token=".repeat(1000)].map(String::into_bytes) {
            super::shorten_lines(&mut text);
            assert!(text.split(|byte| *byte == b'\n').all(|line| line.len() < 3000));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn masking_keeps_every_argument_in_its_place(
            words in proptest::collection::vec("(--token|-p|curl|-u|a:b|Cookie:|TOKEN=|[ '\"=]|\\PC){0,4}", 0..8)
        ) {
            let words: Vec<&str> = words.iter().map(String::as_str).collect();
            prop_assert_eq!(masked(&arguments(&words)).0.len(), words.len());
        }
    }
}
