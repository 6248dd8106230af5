//! Reading D-Bus method calls from the bytes of one connection. The sender is hostile, so whatever a receiver could
//! read in another way than we do is called unreadable.

/// More of a message is not kept.
const MAX_KEPT_BYTES: usize = 64 << 10;
/// Of the greeting, whose real lines are far shorter. One that comes byte by byte is searched again for each.
const MAX_LINE_BYTES: usize = 1 << 10;
const FIXED_BYTES: usize = 16;
const METHOD_CALL: u8 = 1;
const PATH: usize = 1;
const MEMBER: usize = 3;
const DESTINATION: usize = 6;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct MethodCall {
    pub destination: String,
    pub path: String,
    pub member: String,
    /// Whatever in the body has the form of a string, in order.
    pub strings: Vec<String>,
    /// All of the body was seen.
    pub whole: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Unreadable;

#[derive(Default)]
pub struct Stream {
    /// The start of a line or a message.
    kept: Vec<u8>,
    authenticating: bool,
    /// What is left of a message that has been dealt with.
    skip: usize,
}

impl Stream {
    /// Between two messages a stream needs no state.
    pub fn is_at_rest(&self) -> bool {
        self.kept.is_empty() && !self.authenticating && self.skip == 0
    }

    /// Takes the next bytes, which `unseen` more follow.
    pub fn read(&mut self, bytes: &[u8], unseen: usize, calls: &mut Vec<MethodCall>) -> Result<(), Unreadable> {
        let skipped = self.skip.min(bytes.len());
        self.skip -= skipped;
        self.kept.extend(&bytes[skipped..]);
        let mut used = 0;
        while let Some(len) = self.take_one(used, unseen > 0, calls)? {
            self.skip = (used + len).saturating_sub(self.kept.len());
            used = self.kept.len().min(used + len);
        }
        self.kept.drain(..used);
        self.skip = self.skip.checked_sub(unseen).ok_or(Unreadable)?;
        Ok(())
    }

    /// Returns the length of the line or message at `at`, if enough of it is here.
    fn take_one(&mut self, at: usize, is_cut: bool, calls: &mut Vec<MethodCall>) -> Result<Option<usize>, Unreadable> {
        let bytes = &self.kept[at..];
        if self.authenticating {
            let end = memchr::memmem::find(bytes, b"\r\n");
            let line = &bytes[..end.unwrap_or(bytes.len())];
            if line.len() > MAX_LINE_BYTES || !line.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\r')) {
                return Err(Unreadable);
            }
            self.authenticating = end.is_none() || line != b"BEGIN";
            return Ok(end.map(|end| end + 2));
        }
        if bytes.first() == Some(&0) {
            self.authenticating = true;
            return Ok(Some(1));
        }
        if !matches!(bytes, [] | [b'l' | b'B', ..]) {
            return Err(Unreadable);
        }
        let message = Message(bytes);
        let Some((body_len, fields_len)) = message.number(4).zip(message.number(12)) else { return Ok(None) };
        let body_at = (FIXED_BYTES + fields_len).next_multiple_of(8);
        let whole = bytes.len() >= body_at + body_len;
        if !whole && !is_cut && bytes.len() < MAX_KEPT_BYTES {
            return Ok(None);
        }
        if bytes[1] == METHOD_CALL {
            let [path, member, destination] = message.fields(FIXED_BYTES + fields_len).ok_or(Unreadable)?;
            let body = Message(&bytes[..bytes.len().min(body_at + body_len)]);
            let strings =
                (body_at..body.0.len()).step_by(4).filter_map(|at| body.string(at)).filter(|it| !it.is_empty());
            calls.push(MethodCall { destination, path, member, strings: strings.map(str::to_owned).collect(), whole });
        }
        Ok(Some(body_at + body_len))
    }
}

struct Message<'a>(&'a [u8]);

impl Message<'_> {
    fn number(&self, at: usize) -> Option<usize> {
        let bytes = *self.0.get(at..)?.first_chunk()?;
        Some(if self.0[0] == b'l' { u32::from_le_bytes(bytes) } else { u32::from_be_bytes(bytes) } as usize)
    }

    fn string(&self, at: usize) -> Option<&str> {
        let text = std::ffi::CStr::from_bytes_with_nul(self.0.get(at + 4..)?.get(..=self.number(at)?)?);
        text.ok()?.to_str().ok()
    }

    /// The path, member and destination. `None` for a field that comes twice, or is not of a simple type.
    fn fields(&self, end: usize) -> Option<[String; 3]> {
        let (mut fields, mut at) = ([None; 256], FIXED_BYTES);
        while at < end {
            let [code, 1, signature, 0] = *self.0.get(at..)?.first_chunk()? else { return None };
            let (text, len) = match signature {
                b's' | b'o' => self.string(at + 4).map(|text| (text, 4 + text.len() + 1))?,
                b'g' => ("", 1 + usize::from(*self.0.get(at + 4)?) + 1),
                b'u' => ("", 4),
                _ => return None,
            };
            if fields[usize::from(code)].replace(text).is_some() {
                return None;
            }
            at = (at + 4 + len).next_multiple_of(8);
        }
        Some([PATH, MEMBER, DESTINATION].map(|code| fields[code].unwrap_or_default().to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{any, prop_assert_eq, proptest};

    use super::{MEMBER, MethodCall, Stream, Unreadable};

    const GREETING: &[u8] = b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n";

    fn message(members: &[&str], argument: &str) -> Vec<u8> {
        let string = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes(), b"\0"].concat();
        let (mut fields, body) = (Vec::new(), string(argument));
        for member in members {
            fields.resize(fields.len().next_multiple_of(8), 0);
            fields.extend([&[MEMBER as u8, 1, b's', 0], &string(member)[..]].concat());
        }
        let lengths = [body.len() as u32, 1, fields.len() as u32].map(u32::to_le_bytes).concat();
        fields.resize(fields.len().next_multiple_of(8), 0);
        [b"l\x01\0\x01", &lengths[..], &fields, &body].concat()
    }

    fn call(member: &str, argument: &str) -> MethodCall {
        MethodCall { member: member.into(), strings: vec![argument.into()], whole: true, ..MethodCall::default() }
    }

    #[test]
    fn what_could_hide_a_call_is_unreadable() {
        let read = |bytes: &[u8], unseen| Stream::default().read(bytes, unseen, &mut Vec::new());
        assert_eq!(read(&message(&["Get", "StartUnit"], "a"), 0), Err(Unreadable));
        assert_eq!(read(&[b"\0BEGIN now\r\n", &message(&["StartUnit"], "a")[..]].concat(), 0), Err(Unreadable));
        assert_eq!(read(&message(&["Get"], "a"), 1), Err(Unreadable));
        let line = |length| [&b"\0"[..], &vec![b'A'; length]].concat();
        assert_eq!([read(&line(1024), 0), read(&line(1025), 0)], [Ok(()), Err(Unreadable)]);
    }

    #[test]
    fn a_call_whose_end_was_not_seen_says_so_and_the_next_is_read() {
        let (mut stream, mut calls, long) = (Stream::default(), Vec::new(), message(&["StartUnit"], &"a".repeat(99)));
        stream.read(&long[..60], long.len() - 60, &mut calls).unwrap();
        stream.read(&message(&["Get"], "b"), 0, &mut calls).unwrap();
        assert_eq!(calls, [MethodCall { member: "StartUnit".into(), ..MethodCall::default() }, call("Get", "b")]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn calls_are_the_same_however_the_bytes_are_split(piece in 1..200usize) {
            let bytes = [GREETING, &message(&["Hello"], "a"), &message(&["StartUnit"], "b.service")].concat();
            let (mut stream, mut calls) = (Stream::default(), Vec::new());
            bytes.chunks(piece).for_each(|piece| stream.read(piece, 0, &mut calls).unwrap());
            prop_assert_eq!((calls, stream.is_at_rest()), (vec![call("Hello", "a"), call("StartUnit", "b.service")], true));
        }

        #[test]
        fn damage_yields_no_more_calls_than_the_bytes_could_hold(changes in vec((0..40usize, any::<u8>()), 1..4), unseen in 0..3usize) {
            let (mut bytes, mut calls) = (message(&["StartUnit"], "b.service"), Vec::new());
            changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            let _may_be_unreadable = Stream::default().read(&bytes, unseen, &mut calls);
            prop_assert_eq!(calls.len().min(bytes.len() / 16), calls.len());
        }
    }
}
