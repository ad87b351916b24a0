//! Progress, which is drawn only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn bar(action: &'static str, total: u64, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts}, {{eta}} left"));
    let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
    bar.with_message(action).with_finish(ProgressFinish::AndClear)
}

pub fn of_bytes(action: &'static str, total: u64) -> ProgressBar {
    bar(action, total, "{bytes} of {total_bytes}")
}

pub fn of_items(action: &'static str, total: u64) -> ProgressBar {
    bar(action, total, "{human_pos} of {human_len}")
}
