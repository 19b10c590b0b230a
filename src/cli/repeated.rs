//! Global flags that may be repeated. Clap drops their values before the verb if there are any
//! after it.

use std::ffi::OsString;

/// The different values of a flag, in order, on a command line that has parsed.
pub fn values_of(flag: &str, arguments: &[OsString]) -> Vec<String> {
    let words = arguments.iter().skip(1).map(|word| word.to_string_lossy());
    let mut words = words.take_while(|word| word != "--");
    let mut values = Vec::new();
    while let Some(word) = words.next() {
        let value = match word.strip_prefix(flag) {
            Some("") => words.next().map(String::from),
            rest => rest.and_then(|it| it.strip_prefix('=')).map(String::from),
        };
        if let Some(value) = value.filter(|value| !values.contains(value)) {
            values.push(value);
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_on_either_side_of_the_verb() {
        for (line, expected) in [
            ("status", &[][..]),
            ("--context a status --context=b", &["a", "b"]),
            ("status --context b --context a --context b", &["b", "a"]),
            ("status --context=a=b --context=", &["a=b", ""]),
            ("status --context a -- --context b", &["a"]),
            ("status --contexts a", &[]),
        ] {
            let words = ["channels"].into_iter().chain(line.split(' '));
            let arguments: Vec<OsString> = words.map(Into::into).collect();
            assert_eq!(values_of("--context", &arguments), expected, "{line}");
        }
    }
}
