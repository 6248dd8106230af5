use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use serde_json::json;
use witness_tests::{Mount, Rig, assert_fields, own_network, the};

#[test]
fn every_kind_of_socket_gives_its_address() {
    own_network();
    let rig = Rig::default();
    let events = rig.record(|| drop(rig.act(&["every-socket"])));
    let (stream, hidden) = (json!(rig.work("stream")), json!("@hid\0den"));
    let listeners = [json!("127.0.0.1:4001"), json!("[::1]:4002"), json!("0.0.0.0:4003"), json!("127.0.0.1:4005")];
    assert_eq!(events.kind("listen").field("address"), [&listeners[..], &[stream.clone(), hidden.clone()]].concat());
    let sent =
        |port| json!({"address": format!("127.0.0.1:{port}"), "protocol": "udp", "flags": ["send"], "error": null});
    let expected = [
        json!({"address": "127.0.0.1:4001", "protocol": "tcp", "error": null, "action": "network.egress.observed"}),
        json!({"address": "[::1]:4002", "protocol": "tcp", "error": null}),
        json!({"address": "127.0.0.1:4003", "status": "success", "flags": ["in-progress"]}),
        json!({"address": "127.0.0.1:4004", "error": "ECONNREFUSED"}),
        sent(4006),
        sent(4007),
        sent(4008),
        sent(4009),
        json!({"address": stream, "protocol": "unix", "error": null}),
        json!({"address": hidden, "protocol": "unix", "error": null}),
        json!({"address": rig.work("absent"), "error": "ENOENT"}),
        json!({"address": rig.work("datagrams"), "error": null}),
    ];
    let connections = events.kind("connect");
    assert_eq!(connections.total(), expected.len() as u64, "{connections:?}");
    connections.iter().zip(expected).for_each(|(connection, expected)| assert_fields(connection, expected));
}

#[test]
fn a_restarted_call_is_no_failure() {
    own_network();
    let rig = Rig::default();
    let connections = rig.record(|| drop(rig.act(&["interrupted-connect"]))).kind("connect");
    the(connections.flagged("in-progress"));
    assert_eq!(connections.with("status", "success").with("address", "127.0.0.1:4010").total(), 3);
}

/// For a question about an IPv4 address, 127.0.0.77 behind an alias. For any other, nothing.
fn answer(question: &[u8]) -> Vec<u8> {
    let is_for_ipv4 = question.ends_with(&[0, 1, 0, 1]);
    let header = [0x81, 0x80, 0, 1, 0, 2 * u8::from(is_for_ipv4), 0, 0, 0, 0];
    let alias = b"\xc0\x0c\0\x05\0\x01\0\0\0\x3c\0\x05\x03cdn\0";
    let address = b"\x03cdn\0\0\x01\0\x01\0\0\0\x3c\0\x04\x7f\0\0\x4d";
    let records = if is_for_ipv4 { [&alias[..], address].concat() } else { Vec::new() };
    [&question[..2], &header, &question[12..], &records].concat()
}

fn serve_names() {
    let (udp, tcp) = (UdpSocket::bind("127.0.0.1:53").unwrap(), TcpListener::bind("127.0.0.1:53").unwrap());
    std::thread::spawn(move || {
        let mut question = [0; 512];
        while let Ok((len, asker)) = udp.recv_from(&mut question) {
            udp.send_to(&answer(&question[..len]), asker).unwrap();
        }
    });
    std::thread::spawn(move || {
        for mut asker in tcp.incoming().flatten() {
            let mut len = [0; 2];
            while asker.read_exact(&mut len).is_ok() {
                let mut question = vec![0; u16::from_be_bytes(len).into()];
                asker.read_exact(&mut question).unwrap();
                let answer = answer(&question);
                asker.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).unwrap();
            }
        }
    });
}

#[test]
fn a_connection_has_the_name_that_dns_gave_the_scope_and_no_other() {
    own_network();
    serve_names();
    for options in ["", "options use-vc\n"] {
        let rig = Rig::default();
        let settings = rig.file("resolv.conf", &format!("nameserver 127.0.0.1\n{options}"), 0o644);
        let _resolver = Mount::new(&["--bind", settings.to_str().unwrap()], "/etc/resolv.conf");
        let events =
            rig.record(|| drop(rig.act(&["ask", "Upload.Example.test", "127.0.0.78"]))).with("protocol", "tcp");
        assert_eq!(the(events.with("address", "127.0.0.77:443"))["host"], "upload.example.test", "{options}");
        assert_fields(&the(events.with("address", "127.0.0.78:443")), json!({"host": null}));
    }
}
