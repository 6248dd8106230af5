//! Samples, and the tables that they are printed in.

use std::fmt::{self, Display};
use std::time::Instant;

#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    pub fn quantile(&self, fraction: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * fraction).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

/// The median, and half the range between the quartiles.
impl Display for Samples {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ± {}", rounded(self.median()), rounded((self.quantile(0.75) - self.quantile(0.25)) / 2.0))
    }
}

pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|limit| value.abs() < **limit).count();
    format!("{value:.decimals$}")
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}

pub fn table(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(cells: &[&dyn Display]) {
    println!("| {} |", cells.iter().map(ToString::to_string).collect::<Vec<_>>().join(" | "));
}

pub const AGAINST_TARGETS: &[&str] = &["Figure", "Measured", "Target", "Result"];

pub fn at_most(what: &str, value: f64, limit: f64, unit: &str) {
    against(what, value, limit, unit, "≤", value <= limit);
}

pub fn at_least(what: &str, value: f64, limit: f64, unit: &str) {
    against(what, value, limit, unit, "≥", value >= limit);
}

fn against(what: &str, value: f64, limit: f64, unit: &str, sign: &str, holds: bool) {
    let (measured, target) = (format!("{} {unit}", rounded(value)), format!("{sign} {limit} {unit}"));
    row(&[&what, &measured, &target, &if holds { "met" } else { "**missed**" }]);
}
