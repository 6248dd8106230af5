//! One frame of the Agent Receipts emitter protocol. Members that we do not know are passed over, as its daemon does.

use super::object::Object;
use super::said::{self, Said};
use crate::event::{Decision, Mention, Parameters, Says, Source};

pub const MAX_FRAME_BYTES: usize = 1 << 20;

pub struct Frame {
    pub source: Source,
    pub said: Said,
    /// How many the emitter failed to send since its last.
    pub dropped: u64,
}

impl Frame {
    /// The error says what is wrong, in our own words alone.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        let frame: Object = serde_json::from_slice(bytes).map_err(|_| "a frame was not a JSON object")?;
        if frame.text("v").as_deref() != Some("1") {
            return Err("a frame's `v` was not \"1\"");
        }
        let dated = frame.text("ts_emit").and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let dated = dated.ok_or("a frame had no `ts_emit` in RFC 3339")?.into();
        let session = frame.text("session_id").ok_or("a frame had no `session_id`")?;
        let channel = frame.text("channel").ok_or("a frame had no `channel`")?;
        let decision = match frame.text("decision").as_deref() {
            Some("pending") => None,
            Some("allowed") => Some(Decision::Allowed),
            Some("denied") => Some(Decision::Denied),
            _ => return Err("a frame's `decision` was not allowed, denied or pending"),
        };
        let tool = frame.object("tool");
        let name = tool.text("name").ok_or("a frame had no `tool.name`")?;
        // A hook gives the server as part of the name.
        let joined = name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__"));
        let server = tool.text("server");
        let (server, name) = match joined {
            Some((server_in_name, name)) if server.is_none() => (Some(server_in_name), name),
            _ => (server.as_deref(), name.as_str()),
        };

        let (output, error) = (frame.raw("output"), frame.text("error"));
        let is_over = output.is_some() || error.is_some();
        let (result, parameters) = said::result(output, error);
        let mention = Mention {
            id: frame.text("correlation_id").map(|id| id.as_str().into()),
            server: server.map(Into::into),
            tool: name.into(),
            decision,
            result: is_over.then_some(result),
        };
        let parameters = Parameters { input: said::input(frame.raw("input")), ..parameters };
        Ok(Self {
            source: Source::Socket { channel: said::short(channel.as_bytes()) },
            said: Said::new(&session, Some(dated), Says::Tool(mention), Some(parameters)),
            dropped: frame.get("drop_count").unwrap_or(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{any, proptest};
    use serde_json::{Value, json};

    use super::Frame;
    use crate::event::{Claim, Label, Stage};

    fn frame(changes: Value) -> Vec<u8> {
        let mut frame = json!({"v": "1", "ts_emit": "2027-01-05T09:30:00.5+01:00", "session_id": "s", "channel": "c",
            "tool": {"name": "exec"}, "decision": "pending", "later": [1]});
        frame.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        frame.to_string().into()
    }

    fn claim(bytes: &[u8]) -> Result<Claim, &'static str> {
        Frame::parse(bytes).map(|frame| frame.said.into_claim(Label::new("scope"), frame.source).0)
    }

    #[test]
    fn the_stage_follows_from_the_decision_and_the_result() {
        let stage = |changes| claim(&frame(changes)).unwrap().stage();
        assert_eq!(stage(json!({"output": null})), Stage::Intent);
        assert_eq!(stage(json!({"decision": "allowed"})), Stage::Allowed);
        assert_eq!(stage(json!({"decision": "allowed", "output": 0})), Stage::Result);
        assert_eq!(stage(json!({"error": "no"})), Stage::Result);
        assert_eq!(stage(json!({"decision": "denied", "error": "no"})), Stage::Denied);
    }

    #[test]
    fn each_required_member_is_required() {
        for name in ["v", "ts_emit", "session_id", "channel", "tool", "decision"] {
            for wrong in [json!(null), json!(""), json!(1)] {
                assert!(claim(&frame(json!({name: wrong}))).unwrap_err().contains(name), "{name}");
            }
        }
    }

    #[test]
    fn a_hooks_name_for_an_mcp_tool_gives_its_server() {
        let claim = claim(&frame(json!({"tool": {"name": "mcp__notes__read__all"}}))).unwrap();
        assert_eq!(claim.mention().unwrap().name(), "notes/read__all".into());
    }

    #[test]
    fn nesting_of_any_depth_is_only_text() {
        let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
        let bytes = String::from_utf8(frame(json!({"input": {"a": "@"}, "output": "@"}))).unwrap();
        assert_eq!(claim(bytes.replace("\"@\"", &deep).as_bytes()).unwrap().stage(), Stage::Result);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_frame_with_any_byte_changed_is_refused_or_read(at in 0..100usize, byte in any::<u8>()) {
            let mut bytes = frame(json!({"input": {"command": "ls"}}));
            bytes[at] = byte;
            if let Ok(claim) = claim(&bytes) {
                assert!(!claim.mention().unwrap().tool.is_empty() && !claim.session.is_empty());
            }
        }
    }
}
