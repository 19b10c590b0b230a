//! The seeds of the random histories. `CHANNELS_MODEL_SEEDS=100..400` runs others.

use std::ops::Range;

pub const DEFAULT_SEEDS: Range<u64> = 0..6;

pub fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("CHANNELS_MODEL_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let (first, end) = seeds.split_once("..").expect("a range such as 0..6");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    assert!(!seeds.is_empty(), "{seeds:?} has no seed");
    seeds
}
