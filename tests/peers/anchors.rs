//! Anchors, against real servers on loopback, and their tokens against the standard tools.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use witness_tests::{Finished, Rig, Run, assert_has, provided, wait_until};

use crate::servers::{Authority, Bucket, Calendar, Certificates};

fn files(rig: &Rig, suffix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(rig.ledger().join("checkpoints")).into_iter().flatten().map(|it| it.unwrap().path());
    let mut files: Vec<_> = all.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect();
    files.sort();
    files
}

fn checkpoint_of(token: &std::path::Path) -> PathBuf {
    token.with_extension("").with_extension("")
}

fn verify_with(rig: &Rig, authority: &Authority) -> Finished {
    rig.witness(&["verify", "--json", "--tsa-ca"]).arg(authority.ca()).finish()
}

fn is_unanchored(verdict: &Value) -> bool {
    verdict["anchored_through"].is_null() && verdict["checks"]["anchors"] == false
}

#[test]
fn a_time_stamp_counts_only_under_its_own_authority_and_openssl_accepts_it() {
    let servers = Rig::default();
    let impostor = Authority::start(&servers, "impostor", Certificates::Ecdsa);
    let kinds = [Certificates::RsaWithIntermediate, Certificates::Ecdsa, Certificates::SelfSigned];
    for (name, kind) in ["rsa", "ecdsa", "alone"].into_iter().zip(kinds) {
        let (rig, authority) = (Rig::default(), Authority::start(&servers, name, kind));
        let events = rig.record_with(&["--tsa", &authority.url()], || rig.mark("file"));
        let verdict = verify_with(&rig, &authority).exits(0).json();
        assert!(verdict["anchored_through"].as_str() > events[events.len() - 1]["time"].as_str(), "{verdict}");
        assert_eq!(
            (&verdict["anchors"][0]["by"], &verdict["checks"]["anchors"]),
            (&format!("CN={name}").into(), &true.into())
        );
        assert!(
            is_unanchored(&rig.verify().exits(0).json())
                && is_unanchored(&verify_with(&rig, &impostor).exits(0).json())
        );

        let [token] = &files(&rig, ".tsr")[..] else { panic!() };
        let mut openssl = rig.command("openssl");
        openssl.args(["ts", "-verify", "-data"]).arg(checkpoint_of(token)).arg("-in").arg(token);
        assert_has(&openssl.arg("-CAfile").arg(authority.ca()).succeed(), "Verification: OK");

        rig.witness(&["bundle"]).succeed();
        let bundled = rig.witness(&["verify", "witness.bundle", "--json", "--tsa-ca"]).arg(authority.ca()).finish();
        assert_eq!(bundled.exits(0).json()["anchored_through"], verdict["anchored_through"]);
    }
}

#[test]
fn a_token_that_is_edited_moved_deleted_or_asked_for_again_does_not_anchor_the_old_time() {
    let rig = Rig::default();
    let mut authority = Authority::start(&rig, "clock", Certificates::Ecdsa);
    (0..2).for_each(|_| drop(rig.record_with(&["--tsa", &authority.url()], || rig.shell(":").clear())));
    assert_eq!(verify_with(&rig, &authority).exits(0).json()["anchors"][0]["late"], false);
    let [first, second] = &files(&rig, ".tsr")[..] else { panic!() };

    let mut backdated = fs::read(first).unwrap();
    let year = jiff::Timestamp::now().strftime("%Y").to_string();
    let time = backdated.windows(6).position(|bytes| bytes[0] == 0x18 && &bytes[2..] == year.as_bytes()).unwrap();
    backdated[time + 2] = b'1';
    for forged in [backdated, fs::read(second).unwrap()] {
        fs::write(first, forged).unwrap();
        assert!(is_unanchored(&verify_with(&rig, &authority).exits(1).json()));
    }

    [first, second].into_iter().for_each(|token| fs::remove_file(token).unwrap());
    assert!(is_unanchored(&verify_with(&rig, &authority).exits(0).json()));

    authority.run_ahead(30);
    rig.witness(&["anchor", "--tsa", &authority.url()]).succeed();
    let verdict = verify_with(&rig, &authority).exits(0).json();
    assert_eq!([&verdict["anchors"][0]["late"], &verdict["checks"]["anchors"]], [true, false]);
    let shown = rig.witness(&["verify", "--tsa-ca"]).arg(authority.ca()).succeed();
    assert!(shown.contains("at most 30d") && shown.contains("Late: CN=clock"), "{shown}");
}

#[test]
fn a_calendars_proof_is_submitted_and_never_anchored_and_the_ots_client_reads_it() {
    let rig = Rig::default();
    let calendar = Calendar::start(&rig);
    (0..2).for_each(|_| rig.start(&mut rig.witnessd_here(&["--calendar", &calendar.url()])).stop());
    let verdict = rig.verify().exits(0).json();
    assert!(is_unanchored(&verdict) && verdict["submitted_to"][0] == calendar.url(), "{verdict}");

    let [first, second] = &files(&rig, ".ots")[..] else { panic!() };
    let ots = provided("WITNESS_PYTHON").with_file_name("ots");
    let info = rig.command(ots).args(["--no-cache", "info"]).arg(first).succeed();
    assert_has(&info, &rig.command("sha256sum").arg(checkpoint_of(first)).succeed()[..64]);
    assert_has(&info, &format!("PendingAttestation('{}')", calendar.url()));

    fs::copy(second, first).unwrap();
    assert_has(&rig.verify().exits(1).stdout, "is for another");
}

#[test]
fn a_server_that_never_answers_does_not_hold_up_the_recorder() {
    let (rig, silent) = (Rig::default(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", silent.local_addr().unwrap());
    let _recorder = rig.start(&mut rig.witnessd_here(&["--tsa", &url]));
    rig.witness(&["checkpoint"]).succeed();
    let (request, _) = silent.accept().unwrap();
    rig.mark("meanwhile");
    rig.witness(&["checkpoint"]).succeed();
    request.set_nonblocking(true).unwrap();
    let is_still_waiting = std::io::copy(&mut &request, &mut std::io::sink()).is_err();
    assert!(is_still_waiting && files(&rig, ".checkpoint").len() == 2);
}

#[test]
fn nothing_is_lost_while_the_servers_are_down_and_a_shared_bucket_holds_each_host() {
    let (rig, neighbour) = (Rig::default(), Rig::default());
    let mut bucket = Bucket::start(&rig);
    let (mut authority, mut calendar) = (Authority::start(&rig, "clock", Certificates::Ecdsa), Calendar::start(&rig));
    let (url, variables) = (bucket.url(), bucket.variables());
    let options = ["--tsa", &authority.url(), "--calendar", &calendar.url(), "--archive", &url];
    let with_bucket = |mut command: Command| (command.envs(variables.clone()).get_envs().len(), command).1;
    let watch = || rig.start(&mut with_bucket(rig.witnessd_here(&options)));
    let work = |name| (rig.mark(name), rig.witness(&["checkpoint"]).succeed());
    let is_stamped =
        || [".tsr", ".ots"].map(|suffix| files(&rig, suffix).len()) == [files(&rig, ".checkpoint").len(); 2];

    let recorder = watch();
    work("up");
    wait_until("the checkpoint has its tokens", is_stamped);
    authority.stop();
    calendar.stop();
    bucket.stop();
    work("down");
    wait_until("all three have failed", || recorder.said().matches("will be tried again").count() == 3);
    recorder.stop();
    let (recorder, _) = (watch(), work("down-and-restarted"));
    assert!(!is_stamped());
    authority.resume();
    calendar.resume();
    bucket.resume();
    wait_until("all three have caught up", || recorder.said().matches("has caught up").count() == 3);
    recorder.stop();
    assert!(is_stamped());

    with_bucket(neighbour.witness(&["run", "--quiet", "--archive", &url, "true"])).succeed();
    for (name, host) in [("ours", &rig), ("theirs", &neighbour)] {
        fs::write(rig.work(name), host.witness(&["keys", "show"]).succeed()).unwrap();
    }
    let audit = |keys: &[&str]| {
        with_bucket(rig.witness(&["verify", &url, "--json", "--tsa-ca"])).arg(authority.ca()).args(keys).finish()
    };
    let fleet = audit(&["--key", "ours", "--key", "theirs"]).exits(0).json();
    let receipts = [&rig, &neighbour].map(|host| host.verify().json()["receipts"].as_u64().unwrap());
    assert_eq!(
        (&fleet["receipts"], &fleet["checks"]["post_quantum"]),
        (&(receipts[0] + receipts[1]).into(), &true.into())
    );
    assert!(fleet.to_string().contains("CN=clock") && fleet.to_string().contains(&calendar.url()), "{fleet}");
    audit(&["--key", "ours"]).exits(3);

    let against = || with_bucket(rig.witness(&["verify", "--against", &url])).finish();
    assert_has(&against().exits(0).stdout, &format!("by the archive {url}, at most"));
    let rewrite = "rm $WITNESS_LEDGER/00000002.* $WITNESS_LEDGER/checkpoints/00000002-* $WITNESS_KEYS/heads/*/00000002.json \
                   $WITNESS_KEYS/archived/*/*";
    rig.command("sh").args(["-ec", rewrite]).succeed();
    let forger = watch();
    rig.mark("innocent");
    forger.stop();
    assert_eq!(rig.verify().json()["intact"], true);
    against().exits(1);
    assert_eq!(audit(&["--key", "ours", "--key", "theirs"]).exits(0).json()["receipts"], fleet["receipts"]);
}

#[test]
fn a_token_whose_signed_attributes_are_out_of_order_counts() {
    let rig = Rig::default();
    let authority = Authority::start(&rig, "lax", Certificates::SelfSigned);
    rig.start(&mut rig.witnessd_here(&["--tsa", &authority.url()])).stop();
    let [file] = &files(&rig, ".tsr")[..] else { panic!() };

    // The attributes start with the 28 bytes of the content type, and the token ends with the signature.
    let mut token = fs::read(file).unwrap();
    let start =
        token.windows(13).rposition(|it| it == b"\x30\x1a\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x03").unwrap();
    let (length, signature) = (token[start - 1], token.len() - 256);
    let attributes = &mut token[start..start + usize::from(length)];
    attributes.rotate_left(28);
    fs::write(rig.work("signed"), [&[0x31, 0x81, length][..], attributes].concat()).unwrap();
    let key = authority.ca().with_file_name("signer.key");
    rig.command("openssl").args(["dgst", "-sha256", "-out", "signature", "-sign"]).arg(key).arg("signed").succeed();
    token.splice(signature.., fs::read(rig.work("signature")).unwrap());
    fs::write(file, token).unwrap();
    assert_eq!(verify_with(&rig, &authority).exits(0).json()["checks"]["anchors"], true);
}
