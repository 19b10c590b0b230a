//! `follow` and `windows`, which say when an upgrade may begin. A mistake in one would let an
//! upgrade through, so whatever is not understood is an error.
//!
//! The comments on these types are also what an editor shows, through the JSON Schema.

use std::time::Duration;

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use schemars::JsonSchema;

use super::fields::{Diagnostics, Fields, nearest, quoted};
use crate::addon::window::Window;
use crate::k8s::duration::duration;
use crate::yaml::Node;

const KEYS: [&str; 2] = ["follow", "windows"];
const MAX_LEADERS: usize = 20;
const MAX_WINDOWS: usize = 100;
const DAYS: [&str; 7] = [
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(default)]
pub struct Gates {
    /// Holds an upgrade until other clusters have had it Ready.
    pub follow: Option<Follow>,
    /// An upgrade begins only inside one of these. With `[]` it may begin at any time.
    pub windows: Option<Vec<Window>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Follow {
    /// Where to read what `channels status -o json` prints for the cluster ahead. With a list, all
    /// have to agree, and with `[]` none is followed.
    #[schemars(extend("type" = ["string", "array"]))]
    pub status: Vec<String>,
    /// How long the version has to have been Ready there, such as `24h`. Defaults to `0s`.
    #[schemars(with = "Option<String>", rename = "readyFor")]
    pub ready_for: Duration,
    /// The URL of the file that gave it, unless that is the entry's channel.
    #[schemars(skip)]
    pub file: Option<String>,
    #[schemars(skip)]
    pub line: usize,
}

impl Gates {
    /// Takes from `other` what it does not say itself.
    pub fn fall_back_on(&mut self, other: &Self) {
        self.follow = self.follow.take().or_else(|| other.follow.clone());
        self.windows = self.windows.take().or_else(|| other.windows.clone());
    }
}

pub(super) fn read(fields: &mut Fields) -> Gates {
    for (key, none) in KEYS.into_iter().zip(["{status: []}", "[]"]) {
        if fields.written(key).is_some_and(Node::is_null) {
            let advice = format!("for none, write `{key}: {none}`");
            fields.error(key, format!("nothing follows `{key}`; {advice}"));
        }
    }
    let windows = fields.get("windows").map(|_| fields.list("windows"));
    if windows.is_some_and(|it| it.len() > MAX_WINDOWS) {
        let message = format!("`windows` has more than {MAX_WINDOWS} items, which is the limit");
        fields.error("windows", message);
    }
    Gates {
        follow: (fields.get("follow")).map(|node| follow(node, fields.diagnostics)),
        windows: windows.map(|nodes| {
            let nodes = nodes.iter().take(MAX_WINDOWS);
            nodes.map(|it| window(it, fields.diagnostics)).collect()
        }),
    }
}

/// Whether a key that is otherwise only warned of may be one of these, or have slipped out of one.
pub(super) fn has_misspelt_key(node: &Node) -> bool {
    node.pairs().unwrap_or_default().iter().any(|pair| {
        let known = KEYS.into_iter().chain(["readyFor", "timeZone"]);
        nearest(pair.name(), known).is_some()
            && !KEYS.iter().any(|key| key.eq_ignore_ascii_case(pair.name()))
    })
}

fn follow(node: &Node, diagnostics: &mut Diagnostics) -> Follow {
    let mut fields = Fields::new(node, "`follow`", diagnostics);
    let status = match fields.get("status") {
        Some(node) if node.items().is_some() => fields.texts("status"),
        _ => vec![fields.text("status")],
    };
    let status = Vec::from_iter(status.iter().map(|it| it.trim().to_owned()));
    if status.iter().any(String::is_empty) {
        let message =
            "`follow` needs a `status`, which is the URL of the status of the cluster ahead";
        fields.error("status", message);
    } else if status.len() > MAX_LEADERS {
        let message = format!("`status` has more than {MAX_LEADERS} items, which is the limit");
        fields.error("status", message);
    }
    let text = fields.text("readyFor");
    let ready_for = duration(fields.written("readyFor").map_or("0", |_| &text));
    if ready_for.is_err() {
        let advice = "write it in hours, minutes or seconds, such as 48h";
        fields.error(
            "readyFor",
            format!("`readyFor` is {}; {advice}", quoted(&text)),
        );
    }
    fields.refuse_unknown_keys();
    Follow {
        status,
        ready_for: ready_for.unwrap_or_default(),
        file: None,
        line: node.line(),
    }
}

fn window(node: &Node, diagnostics: &mut Diagnostics) -> Window {
    let mut fields = Fields::new(node, "each of `windows`", diagnostics);
    let has_times = fields.written("from").or(fields.written("to")).is_some();
    let mut time = |key| match has_times {
        true => time(&mut fields, key),
        false => Time::MIN,
    };
    let window = Window {
        from: time("from"),
        to: time("to"),
        days: days(&mut fields),
        zone: zone(&mut fields),
    };
    if fields.text("from").starts_with("24") {
        fields.error(
            "from",
            "`from` cannot be 24:00; write 00:00, and the next day",
        );
    }
    fields.refuse_unknown_keys();
    window
}

fn time(fields: &mut Fields, key: &'static str) -> Time {
    let text = fields.text(key);
    let time = match text.trim() {
        "24:00" => Ok(Time::MIN),
        text => Time::strptime("%H:%M", text),
    };
    time.unwrap_or_else(|_| {
        let advice = "write `from` and `to` as on a 24-hour clock, such as \"22:00\"";
        fields.error(key, format!("`{key}` is {}; {advice}", quoted(&text)));
        Time::MIN
    })
}

fn days(fields: &mut Fields) -> Vec<Weekday> {
    let all = Weekday::Monday.cycle_forward().zip(DAYS);
    if fields.written("days").is_none() {
        return all.map(|(day, _)| day).collect();
    }
    let (names, mut days) = (fields.texts("days"), Vec::new());
    for name in &names {
        let start = name.trim().to_ascii_lowercase();
        let is_meant = |whole: &str| start.len() >= 3 && whole.to_lowercase().starts_with(&start);
        match all.clone().find(|(_, whole)| is_meant(whole)) {
            Some((day, _)) => days.push(day),
            None => {
                let advice = "list each day, as in [Mon, Tue, Wed, Thu, Fri, Sat, Sun]";
                fields.error("days", format!("{} is no day; {advice}", quoted(name)));
            }
        }
    }
    if names.is_empty() {
        fields.error("days", "`days` lists no day; leave it out for every day");
    }
    days
}

fn zone(fields: &mut Fields) -> TimeZone {
    if fields.written("timeZone").is_none() {
        return TimeZone::UTC;
    }
    let name = fields.text("timeZone");
    let zone = TimeZone::get(name.trim())
        .ok()
        .filter(|it| !it.is_unknown());
    zone.unwrap_or_else(|| {
        let known = Vec::from_iter(jiff::tz::db().available());
        let advice = match nearest(&name, known.iter().map(|it| it.as_str())) {
            Some(near) => format!("did you mean {near}?"),
            None => "write an IANA name, such as Europe/Berlin or UTC".to_owned(),
        };
        let message = format!("the time zone {} is not known; {advice}", quoted(&name));
        fields.error("timeZone", message);
        TimeZone::UTC
    })
}
