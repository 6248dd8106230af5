//! Writing a file that only the person who asked for it can read.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::terminal;

/// `-` is standard output. Under sudo the directory may be one that the agent can write, so no link in it is followed.
pub fn privately<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    if path == Path::new("-") {
        let mut output = terminal::raw_stdout();
        let written = write(&mut output)?;
        return Ok(output.flush().map(|()| written)?);
    }
    let cannot_write = || format!("cannot write {}", path.display());
    let is_replaceable =
        path.symlink_metadata().map_or(true, |old| old.is_file() || old.is_symlink() && !path.starts_with("/dev"));
    ensure!(
        is_replaceable,
        "{}: it is not a file: name one with --output, or give - for standard output",
        cannot_write()
    );
    let file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path));
    let mut output = BufWriter::new(file.with_context(cannot_write)?);
    let written = write(&mut output)?;
    let publish = || {
        let file = output.into_inner().map_err(std::io::IntoInnerError::into_error)?;
        if nix::unistd::geteuid().is_root() {
            std::os::unix::fs::fchown(file.as_file(), crate::plumbing::sudo_user(), crate::plumbing::sudo_group())?;
        }
        file.persist(path).map_err(|failure| failure.error)
    };
    publish().with_context(cannot_write)?;
    Ok(written)
}
