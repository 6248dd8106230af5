//! How far a long reading has got, for a person at a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::ledger::Ledger;

/// A reading that ends sooner shows nothing.
const INTERVAL: Duration = Duration::from_millis(300);

/// Clears its line when dropped. Nothing else may write to the terminal meanwhile.
pub struct Progress(Option<(mpsc::Sender<()>, JoinHandle<io::Result<()>>)>);

impl Progress {
    pub fn of(ledger: &Ledger) -> Self {
        Self((io::stderr().is_terminal() && ledger.directory().is_dir()).then(|| {
            let ((end, ended), ledger) = (mpsc::channel(), ledger.clone());
            let draw = move || {
                let mut width = 0;
                while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    let (read, all) = ledger.progress();
                    let line = format!("Reading {} MB: {}%", all / 1_000_000, (100 * read / all.max(1)).min(99));
                    width = width.max(line.len());
                    write!(io::stderr(), "\r{line}")?;
                }
                if width > 0 { write!(io::stderr(), "\r{:width$}\r", "") } else { Ok(()) }
            };
            (end, thread::spawn(draw))
        }))
    }

    /// For a command that prints as it reads. In a pipe, the next program may be writing to the terminal.
    pub fn if_output_is_a_file(ledger: &Ledger) -> Self {
        let is_file = std::fs::metadata("/dev/stdout").is_ok_and(|output| output.is_file());
        if is_file { Self::of(ledger) } else { Self(None) }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((end, drawing)) = self.0.take() {
            drop(end);
            let _terminal_has_gone = drawing.join();
        }
    }
}
