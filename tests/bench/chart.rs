//! The overheads as an SVG picture.

use std::fmt::Write;

use witness_tests::provided;

const OBSERVERS: [(&str, &str); 2] = [("Witness", "#1f6feb"), ("auditd", "#9a6700")];
const LEFT: f64 = 130.0;
const WIDEST: f64 = 470.0;

/// Each row is a workload, and how many times as long it takes under each observer.
pub fn write(rows: &[(&str, [f64; 2])]) {
    let added = |times: f64| 100.0 * (times - 1.0).max(0.0);
    let most = rows.iter().flat_map(|(_, times)| times.map(added)).fold(1.0, f64::max);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='24' font-weight='bold'>Time added to each workload, on a square-root scale</text>\n",
        50 + 42 * rows.len()
    );
    for (top, (name, times)) in (42..).step_by(42).zip(rows) {
        writeln!(svg, "<text x='10' y='{}'>{}</text>", top + 21, name.replace('`', "")).unwrap();
        for ((top, (observer, colour)), added) in [top, top + 17].into_iter().zip(OBSERVERS).zip(times.map(added)) {
            let width = 1.0 + WIDEST * (added / most).sqrt();
            writeln!(svg, "<rect x='{LEFT}' y='{top}' width='{width:.0}' height='15' fill='{colour}'/>").unwrap();
            writeln!(svg, "<text x='{:.0}' y='{}'>{observer} +{added:.0}%</text>", LEFT + width + 6.0, top + 12)
                .unwrap();
        }
    }
    std::fs::write(provided("WITNESS_CHART"), svg + "</svg>\n").unwrap();
}
