//! What takes anchors off the host: a time-stamp authority, a calendar and an S3 bucket, each on loopback.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use witness_tests::{Rig, Run, Running, provided, wait_until};

/// A loopback port that stays free while its server is stopped.
struct Port {
    number: u16,
    /// Keeps other runs of the tests off it.
    _claim: UnixListener,
}

impl Port {
    fn claim() -> Self {
        // Below the ports that the kernel gives to whoever asks for any.
        static NEXT: AtomicU16 = AtomicU16::new(20_000);
        loop {
            let number = NEXT.fetch_add(1, Ordering::Relaxed);
            assert!(number < 32_768, "there is no free port");
            let name = SocketAddr::from_abstract_name(format!("witness-test-port-{number}")).unwrap();
            if let Ok(claim) = UnixListener::bind_addr(&name)
                && TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok()
            {
                return Self { number, _claim: claim };
            }
        }
    }
}

/// A server's process, and what it takes to start it again.
struct Service {
    process: Option<Running>,
    command: Command,
    log: PathBuf,
    port: Port,
}

impl Service {
    fn start(mut command: Command, directory: &Path, port: Port) -> Self {
        let log = directory.join(format!("{}.log", port.number));
        let file = File::create(&log).unwrap();
        command.current_dir(directory).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let mut service = Self { process: None, command, log, port };
        service.resume();
        service
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port.number)
    }

    fn stop(&mut self) {
        self.process = None;
    }

    fn resume(&mut self) {
        assert!(self.process.is_none(), "the server was not stopped");
        self.process = Some(self.command.start());
        wait_until("the server listens", || {
            self.assert_running();
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number)).is_ok()
        });
    }

    fn assert_running(&mut self) {
        let is_running = self.process.as_mut().is_some_and(Running::is_running);
        assert!(is_running, "the server ended:\n{}", fs::read_to_string(&self.log).unwrap());
    }
}

/// Named for the port too, so that a rig can have several servers of a kind.
fn directory(rig: &Rig, kind: &str, port: &Port) -> PathBuf {
    let directory = rig.path(&format!("{kind}-{}", port.number));
    fs::create_dir(&directory).unwrap();
    directory
}

fn python(rig: &Rig, script: &str, port: &Port) -> Command {
    let mut command = rig.command(provided("WITNESS_PYTHON"));
    command.args(["-c", script, &port.number.to_string()]);
    command
}

#[derive(Clone, Copy, Debug)]
pub enum Certificates {
    /// A root, an intermediate that tokens carry, and an RSA signer.
    RsaWithIntermediate,
    /// A root and a P-256 signer, whose times have milliseconds.
    Ecdsa,
    /// One RSA certificate, which is both the root and the signer.
    SelfSigned,
}

impl Certificates {
    /// Leaves `signer.pem`, `signer.key` and `root.pem`, and returns the settings that go with them.
    fn issue(self, rig: &Rig, directory: &Path, name: &str) -> &'static str {
        const RSA: &str = "-newkey rsa:2048";
        const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
        const STAMPS: &str = "-addext extendedKeyUsage=critical,timeStamping";
        const CA: &str = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign";
        const LEAF: &str = "-addext basicConstraints=critical,CA:FALSE -addext keyUsage=critical,digitalSignature";
        let issue = |file: &str, options: &[&str]| {
            let subject = if file == "signer" { format!("/CN={name}") } else { format!("/CN={name} {file}") };
            let mut openssl = rig.command("openssl");
            openssl.current_dir(directory).args(["req", "-x509", "-noenc", "-days", "3650", "-subj", &subject]);
            openssl.args(["-keyout", &format!("{file}.key"), "-out", &format!("{file}.pem")]);
            openssl.args(options.join(" ").split(' ')).succeed();
        };
        match self {
            Self::RsaWithIntermediate => {
                issue("root", &[RSA, CA]);
                issue("intermediate", &[RSA, CA, "-CA root.pem -CAkey root.key"]);
                issue("signer", &[RSA, LEAF, STAMPS, "-CA intermediate.pem -CAkey intermediate.key"]);
                "certs = intermediate.pem\n"
            }
            Self::Ecdsa => {
                issue("root", &[P256, CA]);
                issue("signer", &[P256, LEAF, STAMPS, "-CA root.pem -CAkey root.key"]);
                "clock_precision_digits = 3\n"
            }
            Self::SelfSigned => {
                issue("signer", &[RSA, STAMPS]);
                fs::copy(directory.join("signer.pem"), directory.join("root.pem")).unwrap();
                ""
            }
        }
    }
}

/// An RFC 3161 authority, whose tokens OpenSSL makes.
pub struct Authority {
    service: Service,
    directory: PathBuf,
}

impl Authority {
    const SETTINGS: &str = "\
        [tsa]\n\
        default_tsa = authority\n\
        [authority]\n\
        serial = serial\n\
        signer_cert = signer.pem\n\
        signer_key = signer.key\n\
        signer_digest = sha256\n\
        ess_cert_id_alg = sha256\n\
        digests = sha256, sha384, sha512\n\
        default_policy = 1.2.3.4.1\n\
        accuracy = secs:1\n";
    const REPLY: &str =
        "exec ${AHEAD:+faketime -f $AHEAD} openssl ts -reply -config authority.cnf -queryfile /dev/stdin";

    pub fn start(rig: &Rig, name: &str, kind: Certificates) -> Self {
        let port = Port::claim();
        let directory = directory(rig, "authority", &port);
        let settings = [Self::SETTINGS, kind.issue(rig, &directory, name)].concat();
        fs::write(directory.join("authority.cnf"), settings).unwrap();
        let mut command = python(rig, include_str!("time_stamp_authority.py"), &port);
        command.args(["sh", "-c", Self::REPLY]);
        Self { service: Service::start(command, &directory, port), directory }
    }

    pub fn url(&self) -> String {
        self.service.url()
    }

    /// The PEM file to trust.
    pub fn ca(&self) -> PathBuf {
        self.directory.join("root.pem")
    }

    pub fn stop(&mut self) {
        self.service.stop();
    }

    pub fn resume(&mut self) {
        self.service.resume();
    }

    /// Dates its tokens this far ahead of the real time from now on.
    pub fn run_ahead(&mut self, days: u32) {
        self.stop();
        self.service.command.env("AHEAD", format!("+{days}d"));
        self.resume();
    }
}

/// An OpenTimestamps calendar.
pub struct Calendar(Service);

impl Calendar {
    pub fn start(rig: &Rig) -> Self {
        let port = Port::claim();
        let command = python(rig, include_str!("calendar_server.py"), &port);
        Self(Service::start(command, &directory(rig, "calendar", &port), port))
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    pub fn stop(&mut self) {
        self.0.stop();
    }

    pub fn resume(&mut self) {
        self.0.resume();
    }
}

/// A bucket in SeaweedFS. Only the S3 gateway is ever stopped, since the store takes 15 seconds to accept writes.
pub struct Bucket {
    gateway: Service,
    store: Service,
    _ports: [Port; 6],
}

impl Bucket {
    const NAME: &str = "anchors";
    const KEY: &str = "witness-test";
    const SECRET: &str = "witness-test-secret";

    pub fn start(rig: &Rig) -> Self {
        let (s3, filer) = (Port::claim(), Port::claim());
        let ports = std::array::from_fn(|_| Port::claim());
        let [s3_grpc, filer_grpc, master, master_grpc, volume, volume_grpc] = ports.each_ref().map(|port| port.number);
        let directory = directory(rig, "bucket", &s3);
        let store = format!(
            "server -dir=. -ip=127.0.0.1 -filer -filer.port={} -filer.port.grpc={filer_grpc} \
             -master.port={master} -master.port.grpc={master_grpc} -master.peers=none -master.telemetry=false \
             -volume.port={volume} -volume.port.grpc={volume_grpc} -master.volumeSizeLimitMB=64 -volume.max=32 \
             -volume.minFreeSpace=0",
            filer.number
        );
        let gateway = format!(
            "s3 -ip.bind=127.0.0.1 -port={} -port.grpc={s3_grpc} -port.iceberg=0 -filer=127.0.0.1:{}.{filer_grpc}",
            s3.number, filer.number
        );
        let store = Service::start(Self::weed(rig, &store), &directory, filer);
        let gateway = Service::start(Self::weed(rig, &gateway), &directory, s3);
        let mut bucket = Self { gateway, store, _ports: ports };
        bucket.request(&["--request", "PUT"], "");
        // The first write makes a volume, and it is then that the master holds back the next until it has warmed up.
        for _ in 0..2 {
            bucket.request(&["--request", "PUT", "--data", "ready"], "/ready");
        }
        bucket
    }

    pub fn url(&self) -> String {
        format!("s3://{}/fleet", Self::NAME)
    }

    /// The environment that a client needs.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        witness_tests::bucket_variables(&self.gateway.url(), Self::KEY, Self::SECRET).into()
    }

    pub fn stop(&mut self) {
        self.gateway.stop();
    }

    pub fn resume(&mut self) {
        self.gateway.resume();
        self.request(&[], "/ready");
    }

    /// It leaves sockets in `/tmp` whatever it is told, so its working directory is its `/tmp`.
    fn weed(rig: &Rig, arguments: &str) -> Command {
        // Opened first, in case the mount hides it.
        let script = r#"exec 3< "$0" && mount --no-mtab --bind . /tmp && exec /proc/self/fd/3 -logtostderr "$@""#;
        let mut command = rig.command("unshare");
        command.args(["--mount", "sh", "-c", script]).arg(provided("WITNESS_WEED")).args(arguments.split(' '));
        command.env("AWS_ACCESS_KEY_ID", Self::KEY).env("AWS_SECRET_ACCESS_KEY", Self::SECRET);
        command
    }

    /// Repeats it until it succeeds.
    fn request(&mut self, options: &[&str], path: &str) {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--fail", "--noproxy", "*", "--max-time", "60"]);
        curl.args(["--aws-sigv4", &format!("aws:amz:{}:s3", witness_tests::BUCKET_REGION)]);
        curl.args(["--user", &format!("{}:{}", Self::KEY, Self::SECRET)]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args(options).arg(format!("{}/{}{path}", self.gateway.url(), Self::NAME));
        wait_until("the bucket answers", || {
            self.store.assert_running();
            self.gateway.assert_running();
            curl.finish().status.success()
        });
    }
}
