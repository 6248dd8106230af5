//! Reading a ledger as it is written.

use std::time::Duration;

use anyhow::Result;

use super::{Reading, Visit};

/// Opening a live segment takes time, so commits that come in a rush are read together.
const PAUSE: Duration = Duration::from_millis(100);

impl Reading {
    /// Visits what is there, then each addition, and returns only on damage or an error. A live segment is begun and ended
    /// each time.
    pub fn follow(mut self, mut visitor: impl FnMut(Visit) -> Result<()>) -> Result<Option<anyhow::Error>> {
        let changes = changes_in(self.ledger.directory())?;
        let mut listed = self.segments.clone();
        loop {
            let now_listed = self.ledger.existing_segments()?;
            if now_listed != listed {
                self.segments.extend(now_listed.iter().filter(|segment| Some(*segment) > listed.last()));
                (listed, self.hole) = (now_listed, self.ledger.first_hole()?.map(|hole| hole.to_string()));
            }
            let (mut live, mut next_receipts) = (Vec::new(), self.first_receipts.clone());
            let damage = self.visit(|visit| {
                match &visit {
                    Visit::Begin(segment) => live.extend(segment.live.then_some(segment.number)),
                    Visit::Page(page) => {
                        let last = page.receipts.last().map(|last| last.receipt.sequence().saturating_add(1));
                        next_receipts.extend(last.map(|next| (page.segment.number, next)));
                    }
                    Visit::End(_) => {}
                }
                visitor(visit)
            })?;
            if damage.is_some() {
                return Ok(damage);
            }
            next_receipts.retain(|segment, _| live.contains(segment));
            (self.segments, self.first_receipts) = (live, next_receipts);
            changes()?;
            std::thread::sleep(PAUSE);
        }
    }
}

/// Returns what waits for the next change.
#[cfg(feature = "record")]
fn changes_in(directory: &std::path::Path) -> Result<impl Fn() -> Result<()> + use<>> {
    use anyhow::Context;
    use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent};
    let changes = Inotify::init(InitFlags::IN_CLOEXEC)?;
    let any = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO;
    changes
        .add_watch(directory, any | AddWatchFlags::IN_CREATE | AddWatchFlags::IN_ATTRIB)
        .with_context(|| format!("cannot watch {}", directory.display()))?;
    // SQLite opens a log for writing if it may, and as root sets its owner, so a reading would wake the next.
    let is_news = |change: &InotifyEvent| {
        change.mask.contains(AddWatchFlags::IN_MODIFY)
            || change.name.as_ref().is_none_or(|name| !name.as_encoded_bytes().ends_with(b"-wal"))
    };
    Ok(move || {
        while !changes.read_events()?.iter().any(is_news) {}
        Ok(())
    })
}

/// Only Linux has inotify, so the auditor's build looks again after each pause.
#[cfg(not(feature = "record"))]
fn changes_in(_: &std::path::Path) -> Result<impl Fn() -> Result<()> + use<>> {
    Ok(|| Ok(()))
}
