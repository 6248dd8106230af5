//! `cargo xtask bench`: the release binaries beside their peers, in one run. It prints Markdown.

mod auditd;
mod chart;
mod claims;
mod figures;
mod idle;
mod latency;
mod overhead;
mod pause;
mod reading;
mod receipts;
mod recorder;
mod sizes;
mod workloads;

/// The last needs OpenClaw and half an hour, so it runs only when it is named.
const PARTS: [(&str, fn()); 9] = [
    ("overhead", overhead::beside_auditd),
    ("outside", overhead::outside_the_scope),
    ("latency", latency::from_event_to_commit),
    ("receipts", receipts::beside_the_receipt_tools),
    ("reading", reading::on_ledgers_of_each_size),
    ("claims", claims::from_frame_to_verdict),
    ("sizes", sizes::usual_and_tenfold),
    ("pause", pause::from_breach_to_freeze),
    ("idle", idle::openclaw),
];

fn main() {
    let named: Vec<String> = std::env::args().skip(1).collect();
    for (name, part) in PARTS {
        if named.iter().any(|named| named == name) || named.is_empty() && name != "idle" {
            part();
        }
    }
}
