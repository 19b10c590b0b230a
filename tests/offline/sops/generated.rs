//! Whatever `sops` encrypts is read as `sops decrypt` gives it, and an edit is refused where `sops`
//! refuses it. `CHANNELS_SOPS_SEEDS=0..500` tries other files.

use fastrand::Rng;
use serde_json::{Value, json};
use testkit::Sops;

use super::{decrypted, plain};

const RULES: [&str; 7] = [
    "unencrypted_suffix: _unencrypted",
    "encrypted_suffix: _secret",
    "encrypted_regex: ^(data|a|\\w+_secret)$",
    "unencrypted_regex: ^(apiVersion|kind|metadata|b)$",
    "encrypted_comment_regex: sops:mark",
    "unencrypted_comment_regex: sops:mark",
    "encrypted_regex: ^spec$",
];
const KEYS: &str = "a|b|data|c_secret|d_unencrypted|y|'1'|'a:b'|é|sops|''|'true'";
const SCALARS: &str = "word|two words|yes|'no'|on|N|true|False|'true'|~|null||''|'null'|0|7|-7|+7\
|0400|0o17|019|'0400'|0x1F|0b11|1_000|'1_000'|9007199254740993|-9223372036854775808\
|99999999999999999999|1.0|1.10|-2.5|.5|1e3|1e21|1e-7|123456789.125|'1e3'|1e999|1:20\
|2001-01-01|'2001-01-01'|2001-12-14t21:59:43.10-05:00|2001-1-2 3:4:5|2001-13-01|!!str 12\
|!!binary aGk=|!!binary /w==|\"a\\nb\\n\"|\"# sops:mark\\nb\"|\" \\t\"|\"\\u0001\\u0085\"|ünï ☃ 😀\
|'# no comment'|'ENC['|=|'${name}'|[]|{}|[[1, a], []]|*shared";

fn pick<'a>(rng: &mut Rng, choices: &'a str) -> &'a str {
    rng.choice(choices.split('|').collect::<Vec<_>>()).unwrap()
}

fn comment(rng: &mut Rng) -> Option<&'static str> {
    ["# sops:mark", "# a note"].get(rng.usize(..12)).copied()
}

/// The lines of a mapping or a list.
fn collection(rng: &mut Rng, depth: usize, is_list: bool) -> Vec<String> {
    let mut keys: Vec<_> = KEYS.split('|').collect();
    rng.shuffle(&mut keys);
    let mut lines = Vec::new();
    for key in &keys[..rng.usize(1..6)] {
        lines.extend(comment(rng).map(str::to_owned));
        let start = if is_list { "-" } else { &format!("{key}:") };
        if depth < 3 && rng.u8(..3) == 0 {
            lines.push(start.to_owned());
            let holds_list = rng.bool();
            let inner = collection(rng, depth + 1, holds_list);
            lines.extend(inner.iter().map(|line| format!("  {line}")));
        } else {
            let scalar = pick(rng, SCALARS);
            lines.push(format!("{start} {scalar} {}", comment(rng).unwrap_or("")));
        }
    }
    if !is_list && rng.u8(..6) == 0 {
        lines.push("<<: *shared".to_owned());
    }
    lines.extend(comment(rng).map(str::to_owned));
    lines
}

fn yaml(rng: &mut Rng, documents: usize) -> String {
    let document = |number| {
        let spec = collection(rng, 0, false).join("\n  ");
        format!(
            "apiVersion: example.com/v1\nkind: Widget\nmetadata:\n  name: w{number}\n\
             shared: &shared {{a: 1, e: text}}\nspec:\n  {spec}\n"
        )
    };
    Vec::from_iter((0..documents).map(document)).join("---\n")
}

fn json(rng: &mut Rng) -> String {
    let mut object = plain(&yaml(rng, 1)).unwrap().remove(0);
    object["data"] = json!([1.5, 1e21, 3.0, -1, 9007199254740993_u64, {"<<": {"a": "yes"}}]);
    object.to_string()
}

fn edited(rng: &mut Rng, text: &str) -> String {
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    // Most of a file is its keys, any change to which is refused at once.
    let is_key = |line: &str| line.starts_with(&" ".repeat(12)) && !line.contains([':', '#']);
    let places: Vec<_> = (0..lines.len()).filter(|it| !is_key(&lines[*it])).collect();
    let [at, other] = [(); 2].map(|()| *rng.choice(&places).unwrap());
    let line = lines[at].clone();
    let indent = &line[..line.len() - line.trim_start().len()];
    match rng.u8(..9) {
        0 => drop(lines.remove(at)),
        1 => lines.insert(at, line),
        2 => lines.swap(at, other),
        3 => lines.truncate(at),
        4 => lines.insert(
            at,
            format!("{indent}{}", pick(rng, "z: 1|z: ''|z:|- z|# sops:mark")),
        ),
        5 => lines[at] = line.replace("type:", pick(rng, "type:x|type:int,type:")),
        6 => {
            let key = line.split_once(": ").map_or("-", |it| it.0);
            lines[at] = format!("{key}: {}", pick(rng, SCALARS));
        }
        7 => {
            let mut documents: Vec<_> = text.split("\n---\n").map(str::trim_end).collect();
            documents.rotate_left(1);
            documents.truncate(rng.usize(1..4));
            return documents.join("\n---\n") + "\n";
        }
        _ => {
            let mut characters: Vec<_> = line.chars().chain([' ']).collect();
            let column = rng.usize(..characters.len());
            characters[column] = rng.alphanumeric();
            lines[at] = characters.into_iter().collect();
        }
    }
    lines.join("\n") + "\n"
}

/// An empty document comes back from `sops` as `{}`, and we pass over it as over any other.
fn as_sops_reads(sops: &Sops, text: &str) -> Result<Vec<Value>, String> {
    let decrypted = sops.try_decrypt(text)?;
    let lines = decrypted.split_inclusive('\n');
    plain(&lines.filter(|line| *line != "{}\n").collect::<String>())
}

#[test]
fn we_read_what_sops_reads_and_refuse_what_it_refuses() {
    let range = std::env::var("CHANNELS_SOPS_SEEDS").unwrap_or("0..63".into());
    let (first, end) = range.split_once("..").expect("a range, as in 0..500");
    let seeds = first.parse::<usize>().unwrap()..end.parse().unwrap();
    let sops = Sops::new();
    let (mut read, mut refused) = (0, 0);
    for seed in seeds.clone() {
        let rng = &mut Rng::with_seed(seed as u64);
        let mut rule = RULES[seed % RULES.len()].to_owned();
        if seed % 3 == 2 {
            rule += "\nmac_only_encrypted: true";
        }
        let text = match rng.usize(..6) {
            0 => json(rng),
            documents => yaml(rng, 1 + documents / 2),
        };
        let Ok(encrypted) = sops.encrypt_by_rule(&text, &rule) else {
            continue;
        };
        // It can move a comment as it writes, and then fail on its own file.
        let Ok(expected) = as_sops_reads(&sops, &encrypted) else {
            continue;
        };
        let ours = decrypted(&encrypted, sops.key());
        assert_eq!(ours, Ok(expected), "seed {seed}:\n{encrypted}");
        read += 1;

        // Only an edit that we accept needs the word of `sops`.
        for _ in 0..12 {
            let edited = edited(rng, &encrypted);
            match decrypted(&edited, sops.key()) {
                Err(_) => refused += 1,
                // Nothing is left that was encrypted, or says that it was.
                ours if edited == encrypted || ours == plain(&edited) => {}
                ours => assert_eq!(
                    ours,
                    as_sops_reads(&sops, &edited),
                    "seed {seed}:\n{edited}"
                ),
            }
        }
    }
    println!("{read} files were read, and {refused} edits refused");
    assert!(read * 3 >= seeds.len() * 2 && refused >= read * 4);
}
