//! The arguments of one exec. The parameters of a claim are sealed in the same form.

use serde::Serialize;

use super::Text;

/// The bytes as the kernel lays them out: each argument, then a NUL. They hold secrets, so the type cannot be
/// printed or serialised.
#[derive(Clone, PartialEq, Eq)]
pub struct Arguments(Vec<u8>);

impl Arguments {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    /// Those of a shell that is given the script.
    pub fn of_script(script: &[u8]) -> Self {
        Self([b"sh\0-c\0", script, b"\0"].concat())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Each argument, empty ones too. The last has no NUL if the arguments were truncated.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split_inclusive(|byte| *byte == 0).map(|argument| argument.strip_suffix(b"\0").unwrap_or(argument))
    }

    /// Every byte, credentials too.
    pub fn revealed(&self) -> CommandLine {
        CommandLine(self.iter().map(Text::from).collect())
    }
}

/// Arguments that may be shown: masked, or revealed on purpose.
#[derive(Serialize)]
pub struct CommandLine(pub Vec<Text>);

impl CommandLine {
    /// One line, quoted as for a shell. Past `limit` bytes it is cut, and ends in an ellipsis.
    pub fn line(&self, limit: usize) -> String {
        let mut line = String::new();
        for argument in &self.0 {
            if !line.is_empty() {
                line.push(' ');
            }
            line.push_str(&quoted(argument));
            if line.len() > limit {
                break;
            }
        }
        cut(line, limit)
    }
}

/// Past `limit` bytes a line ends in an ellipsis.
pub fn cut(mut line: String, limit: usize) -> String {
    if line.len() > limit {
        line.truncate(line.floor_char_boundary(limit.saturating_sub('…'.len_utf8())));
        line.push('…');
    }
    line
}

fn quoted(argument: &Text) -> String {
    let plain = |character: char| character.is_alphanumeric() || "%+,-./:=@_".contains(character);
    match str::from_utf8(argument.bytes()) {
        Ok(text) if !text.contains(super::is_unsafe_to_print) => {
            if !text.is_empty() && text.chars().all(plain) {
                text.to_owned()
            } else if text.contains('\'') && !text.contains(['"', '$', '`', '\\', '!']) {
                format!("\"{text}\"")
            } else {
                format!("'{}'", text.replace('\'', r"'\''"))
            }
        }
        _ => format!("$'{}'", argument.to_string().replace('\'', r"\'")),
    }
}

#[cfg(test)]
mod tests {
    use super::Arguments;

    #[test]
    fn empty_arguments_keep_their_places() {
        let arguments = Arguments::new(b"a\0\0b\0\0".to_vec());
        assert_eq!(arguments.iter().collect::<Vec<_>>(), [&b"a"[..], b"", b"b", b""]);
        assert_eq!(Arguments::new(Vec::new()).iter().count(), 0);
    }

    #[test]
    fn a_shell_reads_a_line_back_as_the_same_arguments() {
        let arguments = Arguments::new(b"a\0\0a b\0it's\0'$x'\0\xff\n\x1b'\\\0\xc3\xa9*\0".to_vec());
        let script = format!(r"printf '%s\0' {}", arguments.revealed().line(usize::MAX));
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, arguments.bytes());
    }

    #[test]
    fn a_cut_line_says_so() {
        assert_eq!(Arguments::new("echo\0ééééé\0".into()).revealed().line(11), "echo é…");
    }
}
