//! What people type, for the fuzzer.

use super::config::Config;
use super::when;

pub fn config(bytes: &[u8]) {
    if let Ok(Ok(config)) = str::from_utf8(bytes).map(|text| Config::parse(text, "/witness.toml".as_ref())) {
        assert!(config.alone().is_ok(), "each of its values was taken, and all of them are not");
    }
}

pub fn time(typed: &str) {
    let _either_way = (when::parse_cut_off(typed), when::parse_length(typed));
}
