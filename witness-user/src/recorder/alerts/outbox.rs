//! Alerts on their way to one receiver, on a thread of their own. Adding one never waits for the receiver.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Alert;
use crate::event::Label;
use crate::offsite::Undelivered;

/// So many go at once, and then one each interval.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const WAITING_A_SUBJECT: usize = 32;

/// Subjects take turns, so that a flood of one cannot bury another.
#[derive(Default)]
struct Queues {
    /// With the turn in which each was last served.
    subjects: BTreeMap<Label, (u64, VecDeque<Alert>)>,
    turn: u64,
    /// Those that wait, and the one being sent.
    undelivered: usize,
    closing: bool,
}

impl Queues {
    fn push(&mut self, alert: Alert) {
        let (_, waiting) = self.subjects.entry(alert.subject.clone()).or_default();
        if let Some(last) = waiting.get_mut(WAITING_A_SUBJECT - 1) {
            let suppressed = last.fields.entry("suppressed").or_default();
            *suppressed = (suppressed.as_u64().unwrap_or(0) + 1).into();
        } else {
            waiting.push_back(alert);
            self.undelivered += 1;
        }
    }

    fn pop(&mut self) -> Option<Alert> {
        let waiting = self.subjects.values_mut().filter(|(_, waiting)| !waiting.is_empty());
        let (served, waiting) = waiting.min_by_key(|(served, waiting)| (*served, Reverse(waiting[0].risk)))?;
        self.turn += 1;
        *served = self.turn;
        waiting.pop_front()
    }
}

#[derive(Clone, Default)]
pub struct Outbox(Arc<(Mutex<Queues>, Condvar)>);

impl Outbox {
    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Queues)) {
        change(&mut self.lock());
        self.0.1.notify_all();
    }

    fn wait(&self, patience: Duration, is_over: impl Fn(&Queues) -> bool) -> MutexGuard<'_, Queues> {
        let waited = self.0.1.wait_timeout_while(self.lock(), patience, |queues| !is_over(queues));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub(super) fn push(&self, alert: Alert) {
        self.change(|queues| queues.push(alert));
    }

    pub(super) fn serve(
        &self,
        name: &'static str,
        mut deliver: impl FnMut(&Alert) -> Result<(), Undelivered> + Send + 'static,
    ) -> Result<()> {
        let outbox = self.clone();
        let serve = move || {
            crate::plumbing::lower_priority(0);
            // When all that has been sent would have been, one each interval.
            let mut paid = Instant::now();
            loop {
                let owed = paid.saturating_duration_since(Instant::now()).saturating_sub(INTERVAL * (BURST - 1));
                drop(outbox.wait(owed, |queues| queues.closing));
                let next = outbox.wait(Duration::MAX, |queues| queues.undelivered > 0 || queues.closing).pop();
                let Some(alert) = next else { return };
                if !outbox.persist(name, || deliver(&alert)) {
                    return;
                }
                paid = paid.max(Instant::now()) + INTERVAL;
                outbox.change(|queues| queues.undelivered -= 1);
            }
        };
        Ok(std::thread::Builder::new().name(name.into()).spawn(serve).map(drop)?)
    }

    /// False if it failed again after the outbox was closed.
    fn persist(&self, name: &str, mut deliver: impl FnMut() -> Result<(), Undelivered>) -> bool {
        let mut retry = INTERVAL;
        loop {
            let is_last = self.lock().closing;
            match deliver() {
                Ok(()) => return true,
                Err(Undelivered::ForGood(error)) => {
                    log::warn!("the {name} refused an alert: {error:#}");
                    return true;
                }
                Err(Undelivered::ForNow(_)) if is_last => return false,
                Err(Undelivered::ForNow(error)) if retry == INTERVAL => {
                    log::warn!("the {name} did not take an alert ({error:#}), and will be tried again");
                }
                Err(Undelivered::ForNow(_)) => {}
            }
            drop(self.wait(retry, |queues| queues.closing));
            retry = LONGEST_RETRY.min(2 * retry);
        }
    }

    /// Sends what is left without a pause. Returns how many had not gone by the deadline.
    pub fn close(&self, deadline: Instant) -> usize {
        self.change(|queues| queues.closing = true);
        self.wait(deadline.saturating_duration_since(Instant::now()), |queues| queues.undelivered == 0).undelivered
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, RecvTimeoutError};
    use std::time::{Duration, Instant};

    use super::{Alert, Outbox, Queues, Undelivered, WAITING_A_SUBJECT};
    use crate::event::Label;
    use crate::rules::Risk;

    #[test]
    fn its_thread_ends_once_it_is_closed() {
        let (outbox, (held, released)) = (Outbox::default(), mpsc::channel());
        outbox.serve("test", move |_| held.send(()).map_err(|error| Undelivered::ForGood(error.into()))).unwrap();
        assert_eq!(outbox.close(Instant::now()), 0);
        assert_eq!(released.recv_timeout(Duration::from_secs(60)), Err(RecvTimeoutError::Disconnected));
    }

    #[test]
    fn a_flood_is_counted_and_buries_nothing() {
        let alert =
            |subject, risk| Alert { subject: Label::new(subject), risk, text: String::new(), fields: [].into() };
        let mut queues = Queues::default();
        (0..1000).for_each(|_| queues.push(alert("flood", Risk::Critical)));
        queues.push(alert("lone", Risk::Low));
        let sent = Vec::from_iter(std::iter::from_fn(|| queues.pop()));
        assert_eq!((sent.len(), sent[1].subject.as_str()), (WAITING_A_SUBJECT + 1, "lone"));
        assert_eq!(sent.last().unwrap().fields["suppressed"], 1000 - WAITING_A_SUBJECT);
    }
}
