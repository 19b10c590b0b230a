//! The pure modules of `channels`, which its library keeps private.

#![allow(dead_code, unused_imports)]

#[path = "../../src/authoring/mod.rs"]
pub mod authoring;
#[path = "../../src/channel/mod.rs"]
pub mod channel;
#[path = "../../src/hash.rs"]
pub mod hash;
#[path = "../../src/health/mod.rs"]
pub mod health;
#[path = "../../src/health_rule.rs"]
pub mod health_rule;
#[path = "../../src/jsonpath.rs"]
pub mod jsonpath;
#[path = "../../src/manifest/mod.rs"]
pub mod manifest;
#[path = "../../src/names.rs"]
pub mod names;
#[path = "../../src/object.rs"]
pub mod object;
#[path = "../../src/range.rs"]
pub mod range;
#[path = "../../src/selector.rs"]
pub mod selector;
#[path = "../../src/text.rs"]
pub mod text;
#[path = "../../src/yaml/mod.rs"]
pub mod yaml;
