#![no_main]

static TARGET: std::sync::LazyLock<fn(&str)> = std::sync::LazyLock::new(quoron_fuzz::chosen_target);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(&String::from_utf8_lossy(bytes)));
