//! Text that we did not choose. Its only `Display` escapes it.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem::Finder;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use unicode_general_category::{GeneralCategory, get_general_category};

/// Bytes that the agent chose: a path or an argument.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Text(#[serde(with = "serde_bytes")] Vec<u8>);

impl Text {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What follows the last slash.
    pub fn file_name(&self) -> &[u8] {
        last_name(&self.0)
    }

    /// For a script, whose backslashes are its own: they are left as they are, and a new line shows as `⏎`.
    pub fn as_written(&self) -> String {
        let escaped = |chunk: std::str::Utf8Chunk| {
            format!("{}{}", Label::new(chunk.valid().replace('\n', " ⏎ ")), Self::from(chunk.invalid()))
        };
        self.0.utf8_chunks().map(escaped).collect()
    }

    /// Where a path with `..` in it leads, unless a symlink is in the way.
    pub fn without_climbs(&self) -> Cow<'_, [u8]> {
        static CLIMB: LazyLock<Finder> = LazyLock::new(|| Finder::new("/.."));
        if CLIMB.find(&self.0).is_none() {
            return self.bytes().into();
        }
        let mut names = Vec::new();
        for name in self.0.split(|byte| *byte == b'/') {
            if name == b".." { names.truncate(names.len().saturating_sub(1).max(1)) } else { names.push(name) }
        }
        names.join(&b'/').into()
    }

    /// The path if they are all the same, or else the deepest directory that holds them all, with its slash.
    pub fn common_place<'a>(paths: impl IntoIterator<Item = &'a Self>) -> Self {
        let place = paths.into_iter().map(Self::bytes).reduce(|place, path| {
            if place == path || place.ends_with(b"/") && path.starts_with(place) {
                return place;
            }
            let agreed = place.iter().zip(path).take_while(|(one, other)| one == other).count();
            &place[..memchr::memrchr(b'/', &place[..agreed]).map_or(0, |slash| slash + 1)]
        });
        place.unwrap_or_default().into()
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Path> for Text {
    fn from(path: &Path) -> Self {
        path.as_os_str().as_bytes().into()
    }
}

/// One line from which the bytes can be told exactly.
impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            write_escaped(formatter, chunk.valid(), |character| character == '\\' || is_unsafe_to_print(character))?;
            chunk.invalid().iter().try_for_each(|byte| write!(formatter, "\\x{byte:02x}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "\"{self}\"")
    }
}

/// In JSON, a string, or `{"base64": …}` for bytes that are not UTF-8.
impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_bytes(&self.0);
        }
        if let Ok(text) = str::from_utf8(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut object = serializer.serialize_map(Some(1))?;
        object.serialize_entry("base64", &BASE64_STANDARD.encode(&self.0))?;
        object.end()
    }
}

/// A string that a recorder wrote, such as a scope's name. It is printable already, unless the ledger was forged.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Label(Arc<str>);

impl Label {
    pub fn new(text: impl fmt::Display) -> Self {
        Self(text.to_string().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A scope is called by its whole label, its last part with or without `.service`, or its uid.
    pub fn is_scope_called(&self, typed: &str) -> bool {
        let last = self.0.rsplit(['/', ':']).next().unwrap_or_default();
        [&self.0, last, last.trim_end_matches(".service")].contains(&typed.trim_end_matches('/'))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut escaped = String::new();
        write_escaped(&mut escaped, &self.0, is_unsafe_to_print)?;
        formatter.pad(&escaped)
    }
}

/// What follows the last slash.
pub fn last_name(path: &[u8]) -> &[u8] {
    memchr::memrchr(b'/', path).map_or(path, |slash| &path[slash + 1..])
}

/// Whether a character could move the cursor, reorder a line or hide in it.
pub fn is_unsafe_to_print(character: char) -> bool {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator, PrivateUse, SpaceSeparator, Unassigned};
    !matches!(character, ' '..='~')
        && matches!(
            get_general_category(character),
            Control | Format | LineSeparator | ParagraphSeparator | PrivateUse | SpaceSeparator | Unassigned
        )
}

/// The escapes are those of the shell's `$'…'`.
fn write_escaped(output: &mut impl Write, text: &str, needs_escape: impl Fn(char) -> bool) -> fmt::Result {
    let mut plain_from = 0;
    for (index, character) in text.char_indices().filter(|(_, character)| needs_escape(*character)) {
        output.write_str(&text[plain_from..index])?;
        plain_from = index + character.len_utf8();
        match character {
            '\\' | '\n' | '\r' | '\t' => write!(output, "{}", character.escape_default()),
            '\0'..='\x7f' => write!(output, "\\x{:02x}", u32::from(character)),
            '\u{80}'..='\u{ffff}' => write!(output, "\\u{:04x}", u32::from(character)),
            _ => write!(output, "\\U{:08x}", u32::from(character)),
        }?;
    }
    output.write_str(&text[plain_from..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{any, prop_assert, prop_assert_ne, prop_assume, proptest};

    use super::{Label, Text, is_unsafe_to_print};

    #[test]
    fn control_bytes_and_hidden_characters_are_spelt_out() {
        let text = Text::from(&b"a\xff\n\x1b[2J\\ \xe2\x80\xae\xc2\x9b\xc3\xa9"[..]);
        assert_eq!(text.to_string(), r"a\xff\n\x1b[2J\\ \u202e\u009bé");
        assert_eq!(Label::new("a\\x2d\x1b").to_string(), r"a\x2d\x1b");
    }

    #[test]
    fn json_has_base64_only_for_what_is_not_utf8() {
        assert_eq!(serde_json::to_string(&Text::from("é")).unwrap(), r#""é""#);
        assert_eq!(serde_json::to_string(&Text::from(&b"\xff"[..])).unwrap(), r#"{"base64":"/w=="}"#);
    }

    #[test]
    fn a_common_place_never_names_one_file_for_several() {
        let place = |paths: [&str; 3]| Text::common_place(&paths.map(Text::from));
        assert_eq!(place(["/a/b", "/a/b", "/a/b"]), "/a/b".into());
        assert_eq!(place(["/a/b", "/a/bc", "/a/b"]), "/a/".into());
        assert_eq!(place(["/a/b", "pipe:[1]", "/a/b"]), "".into());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_bytes_print_safely(bytes in any::<Vec<u8>>()) {
            prop_assert!(!Text::from(bytes).to_string().chars().any(is_unsafe_to_print));
        }

        #[test]
        fn text_cannot_pose_as_its_own_escape(bytes in any::<Vec<u8>>()) {
            let printed = Text::from(bytes.clone()).to_string();
            prop_assume!(printed.as_bytes() != bytes);
            prop_assert_ne!(Text::from(printed.as_str()).to_string(), printed);
        }
    }
}
