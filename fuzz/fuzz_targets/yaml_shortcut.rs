#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| nodeloss_input::fuzz::yaml_shortcut(bytes));
