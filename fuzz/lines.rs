//! A line of a `.deps` file, and of a configuration file.
#![no_main]

libfuzzer_sys::fuzz_target!(|line: &str| {
    assert!(
        !modreg_dynload::deps::parse_line(line)
            .is_ok_and(|name| name.contains(['/', ' ', '\n', '\0']))
    );
    let mut value = modreg_linux::config::ini::ValueText::new();
    assert!(
        modreg_linux::config::ini::parse_line(line, &mut value).is_err()
            || value.len() <= line.len()
    );
});
