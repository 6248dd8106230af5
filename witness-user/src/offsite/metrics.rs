//! Serving `/metrics`. The agent can reach the port too, so a client gets little time and memory.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// One more ends the oldest, so that idle connections cannot keep a scraper out.
const CLIENTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const RETRY: Duration = Duration::from_secs(1);

type Page = Arc<dyn Fn() -> String + Send + Sync>;

/// On a thread of its own. A port that is taken is waited for, since the agent could be the one that holds it.
pub fn serve_metrics(address: SocketAddr, page: impl Fn() -> String + Send + Sync + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = move || {
        crate::plumbing::lower_priority(0);
        runtime.block_on(async { accept(listen(address).await, Arc::new(page)).await })
    };
    Ok(std::thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)?)
}

async fn listen(address: SocketAddr) -> TcpListener {
    let mut has_warned = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                log::info!("metrics are at http://{}/metrics", listener.local_addr().unwrap_or(address));
                return listener;
            }
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                log::warn!(
                    "cannot serve metrics on {address} ({error}); recording goes on, and it will be tried again"
                );
            }
            Err(_) => sleep(RETRY).await,
        }
    }
}

async fn accept(listener: TcpListener, page: Page) {
    let mut clients = VecDeque::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        clients.push_back(tokio::spawn(timeout(PATIENCE, answer(client, page.clone()))));
        if clients.len() > CLIENTS {
            clients.pop_front().inspect(JoinHandle::abort);
        }
    }
}

async fn answer(client: TcpStream, page: Page) -> hyper::Result<()> {
    let respond = |request: Request<_>| {
        let response = match request.uri().path() {
            "/metrics" => Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(page()),
            _ => Response::builder().status(StatusCode::NOT_FOUND).body("The metrics are at /metrics.\n".into()),
        };
        std::future::ready(Ok::<_, Infallible>(response.expect("its status and header are constants")))
    };
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    server.serve_connection(TokioIo::new(client), service_fn(respond)).await
}
