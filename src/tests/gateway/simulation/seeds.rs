//! Runs a range of seeds on every core, and checks their coverage.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

const DEFAULT_SEED_COUNT: u64 = 300;
/// No further seed is started after this many have failed.
const MAX_FAILURE_COUNT: usize = 10;

/// How many times each coverage point was reached.
#[derive(Debug, Default)]
pub struct Coverage(Mutex<BTreeMap<&'static str, usize>>);

impl Coverage {
    pub fn record_point(&self, point: &'static str) {
        *self.0.lock().unwrap().entry(point).or_default() += 1;
    }

    pub fn record_point_if(&self, is_reached: bool, point: &'static str) {
        if is_reached {
            self.record_point(point);
        }
    }
}

/// Calls `run_seed` for each seed in `SEEDS`. Unless that is fewer than the default, it then asserts
/// that each of `required_points` was reached three times.
pub fn run_seeds(required_points: &[&str], run_seed: impl Fn(u64, &Coverage) + Sync) {
    run_seeds_with_default(DEFAULT_SEED_COUNT, required_points, run_seed);
}

/// Like [`run_seeds`], with `default_count` seeds if `SEEDS` is not set.
pub fn run_seeds_with_default(
    default_count: u64,
    required_points: &[&str],
    run_seed: impl Fn(u64, &Coverage) + Sync,
) {
    let range = std::env::var("SEEDS").unwrap_or(format!("0..{default_count}"));
    let (start, end) = range.split_once("..").expect("SEEDS must be a range, such as 0..300");
    let [start, end] = [start, end].map(|bound| bound.parse::<u64>().unwrap());
    let (next_seed, coverage) = (AtomicU64::new(start), Coverage::default());
    let failures = Mutex::new(Vec::new());
    let run_worker = || {
        while let seed = next_seed.fetch_add(1, Ordering::Relaxed)
            && seed < end
            && failures.lock().unwrap().len() < MAX_FAILURE_COUNT
        {
            if catch_unwind(AssertUnwindSafe(|| run_seed(seed, &coverage))).is_err() {
                eprintln!("Replay this with SEEDS={seed}..{}", seed + 1);
                failures.lock().unwrap().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(run_worker);
        }
    });
    let (counts, failures) = (coverage.0.into_inner().unwrap(), failures.into_inner().unwrap());
    eprintln!("{counts:#?}");
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
    for point in required_points.iter().filter(|_| end >= start + default_count) {
        assert!(counts.get(point) >= Some(&3), "too few seeds reached: {point}");
    }
}
