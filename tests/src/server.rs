//! A web server on loopback, which lasts as long as its test.

use std::sync::{Arc, Mutex};

use tiny_http::{Header, Response};

pub const BUCKET_REGION: &str = "us-east-1";

pub struct Server {
    server: Arc<tiny_http::Server>,
    accepted: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gives the status and the body for a path.
    pub fn start(mut answer: impl FnMut(&str) -> (u16, Vec<u8>) + Send + 'static) -> Self {
        let this = Self { server: tiny_http::Server::http("127.0.0.1:0").unwrap().into(), accepted: Arc::default() };
        let (server, accepted) = (this.server.clone(), this.accepted.clone());
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let (status, body) = answer(request.url());
                let sent = std::io::read_to_string(request.as_reader()).unwrap_or_default();
                accepted.lock().unwrap().extend((status == 200).then_some(sent));
                // pip takes an index of no other type.
                let html = Header::from_bytes("Content-Type", "text/html").unwrap();
                let _client_left =
                    request.respond(Response::from_data(body).with_status_code(status).with_header(html));
            }
        });
        this
    }

    pub fn saying(body: &'static str) -> Self {
        Self::start(move |_| (200, body.into()))
    }

    /// As `ip:port`.
    pub fn address(&self) -> String {
        self.server.server_addr().to_string()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// The bodies of the requests that it answered with 200.
    pub fn accepted(&self) -> Vec<String> {
        self.accepted.lock().unwrap().clone()
    }
}

/// The environment of a client of the S3 server at `url`.
pub fn bucket_variables(url: &str, key: &str, secret: &str) -> [(&'static str, String); 5] {
    [
        ("AWS_ACCESS_KEY_ID", key),
        ("AWS_SECRET_ACCESS_KEY", secret),
        ("AWS_REGION", BUCKET_REGION),
        ("AWS_ENDPOINT", url),
        ("AWS_ALLOW_HTTP", "true"),
    ]
    .map(|(name, value)| (name, value.to_owned()))
}

impl Drop for Server {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
