//! A recorder's status as Prometheus metrics. No name or label has anything that the agent chose.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::board::Status;
use crate::event::{Label, Time};

pub fn page(status: Status) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("witness"), String::new());
    registry.register_collector(Box::new(Metrics(status)));
    text::encode(&mut page, &registry).expect("a string takes all that is written to it");
    page
}

struct Metrics(Status);

impl fmt::Debug for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Metrics")
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Status { anchors, scopes, paused, .. } = &self.0;
        for (name, kind, help, value) in self.plain() {
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            match (kind, value) {
                (Counter, Some(value)) => metric.encode_counter::<[(&str, &str); 0], _, f64>(&value, None)?,
                (_, Some(value)) => metric.encode_gauge(&value)?,
                (_, None) => {}
            }
        }
        let mut family = |name, help, label, values: Vec<(&Label, f64)>| {
            let mut metric = encoder.encode_descriptor(name, help, None, Gauge)?;
            (values.into_iter())
                .try_for_each(|(member, value)| metric.encode_family(&[(label, member.as_str())])?.encode_gauge(&value))
        };
        let held = scopes.iter().map(|scope| (scope, paused.contains(scope).into()));
        family("paused", "Whether the charter holds the scope frozen", "scope", held.collect())?;
        let behind = anchors.iter().map(|anchor| (&anchor.name, anchor.behind.into()));
        family("anchor_behind", "Whether the last try at this anchor failed", "anchor", behind.collect())?;
        let ages = anchors.iter().map(|anchor| (&anchor.name, age(anchor.last.unwrap_or(self.0.started))));
        family("anchor_age_seconds", "Time since this anchor last took something", "anchor", ages.collect())
    }
}

impl Metrics {
    #[rustfmt::skip]
    fn plain(&self) -> [(&'static str, MetricType, &'static str, Option<f64>); 12] {
        let status = &self.0;
        let (count, seconds) = (|count: u64| Some(count as f64), |microseconds: u64| Some(microseconds as f64 / 1e6));
        let last_receipt = status.last_receipt.as_ref().map(|last| age(last.time));
        [
            ("events", Counter, "Events that reached the recorder", count(status.events)),
            ("lost_events", Counter, "Events that gaps declare lost", count(status.lost)),
            ("gaps", Counter, "Gaps declared", count(status.gaps)),
            ("pauses", Counter, "Pauses by the charter", count(status.pauses)),
            ("braked_seconds", Counter, "Time for which the brake slowed the agent", seconds(status.braked_microseconds)),
            ("lag_seconds", Gauge, "Time from event to commit", seconds(status.lag_microseconds)),
            ("last_receipt_age_seconds", Gauge, "Time since the last commit", last_receipt),
            ("uptime_seconds", Gauge, "Time since the recorder started", Some(age(status.started))),
            ("ledger_bytes", Gauge, "Disk space that the ledger takes", count(status.ledger_bytes)),
            ("ledger_max_bytes", Gauge, "The ledger's ceiling", count(status.ledger_max_bytes)),
            ("disk_free_bytes", Gauge, "Free space on the ledger's disk", status.disk_free_bytes.and_then(count)),
            ("storage_fault", Gauge, "Whether events are being counted and not stored", Some(status.storage_fault.is_some().into())),
        ]
    }
}

fn age(time: Time) -> f64 {
    Time::now().microseconds_since(time) as f64 / 1e6
}
