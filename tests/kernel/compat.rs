//! A real 32-bit program, assembled here so that no cross compiler is needed.

use std::fs;
use std::net::TcpListener;

use serde_json::json;
use witness_tests::{Rig, Run, assert_fields, own_network, the};

const BASE: u32 = 0x0804_8000;
const HEADER_BYTES: u32 = 84;

#[derive(Default)]
struct Program {
    data: Vec<u8>,
    code: Vec<u8>,
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Program {
    /// The address at which the bytes will be, with a NUL after them.
    fn put(&mut self, bytes: &[u8]) -> u32 {
        let address = BASE + HEADER_BYTES + self.data.len() as u32;
        self.data.extend([bytes, b"\0"].concat());
        address
    }

    /// `mov` to eax, ebx, ecx and edx, then `int 0x80`.
    fn call(&mut self, registers: &[u32]) {
        for (opcode, value) in [0xb8, 0xbb, 0xb9, 0xba].into_iter().zip(registers) {
            self.code.extend([&[opcode][..], &value.to_le_bytes()].concat());
        }
        self.code.extend([0xcd, 0x80]);
    }

    fn into_elf(self) -> Vec<u8> {
        let entry = HEADER_BYTES + self.data.len() as u32;
        let size = entry + self.code.len() as u32;
        let file = [0x464c_457f, 0x01_01_01, 0, 0, 2 | 3 << 16, 1, BASE + entry, 52, 0, 0, 52 | 32 << 16, 1, 0];
        [words(&file), words(&[1, 0, BASE, BASE, size, size, 5, 0x1000]), self.data, self.code].concat()
    }
}

#[test]
fn a_32_bit_program_makes_the_same_events() {
    const EXIT: u32 = 1;
    const OPEN: u32 = 5;
    const UNLINK: u32 = 10;
    const SOCKETCALL: u32 = 102;
    const CHOWN16: u32 = 182;
    const TRUNCATE64: u32 = 193;
    const SOCKET: u32 = 359;
    const CONNECT: u32 = 362;
    own_network();
    let rig = Rig::default();
    let _listeners = ["127.0.0.1:4001", "127.0.0.1:4002"].map(|at| TcpListener::bind(at).unwrap());
    let (path, mut program) = (rig.file("file", "", 0o644), Program::default());
    let file = program.put(b"file");
    let [first, second] = [0xa1, 0xa2].map(|port| program.put(&[2, 0, 0x0f, port, 127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0]));
    let packed = program.put(&words(&[4, second, 16]));
    program.call(&[SOCKET, 2, 1, 0]);
    program.call(&[SOCKET, 2, 1, 0]);
    program.call(&[OPEN, file, libc::O_RDWR as u32]);
    program.call(&[TRUNCATE64, file, 5, 1]);
    program.call(&[CHOWN16, file, 0xffff, 9]);
    program.call(&[UNLINK, file]);
    program.call(&[CONNECT, 3, first, 16]);
    program.call(&[SOCKETCALL, 3, packed]);
    program.call(&[EXIT, 0]);
    fs::write(rig.work("written"), program.into_elf()).unwrap();
    let program = rig.copy(rig.work("written"));

    let events = rig.record(|| drop(rig.inside(&program).arg("argument").succeed()));
    assert_eq!(the(events.execs())["argv"], json!([program, "argument"]));
    let expected = [
        json!({"kind": "open", "path": path, "access": "read-write"}),
        json!({"kind": "attribute", "path": path, "size": (1u64 << 32) + 5}),
        json!({"kind": "attribute", "path": path, "new_uid": null, "new_gid": 9}),
        json!({"kind": "delete", "path": path}),
        json!({"kind": "connect", "address": "127.0.0.1:4001"}),
        json!({"kind": "connect", "address": "127.0.0.1:4002"}),
        json!({"kind": "exit", "code": 0}),
    ];
    assert_eq!(events.with("status", "success").len(), 1 + expected.len(), "{events:?}");
    events[1..].iter().zip(expected).for_each(|(event, expected)| assert_fields(event, expected));
}
