//! Complete apps on a three-node embedded broker, in simulated time, under faults that a seed determines.
//!
//! `KEYLANE_SEEDS=17` replays one run and prints its journal, and `KEYLANE_SEEDS=0..10000` runs a range.
//! `KEYLANE_TEST_LOG=debug` adds more of keylane's log to the journal.

mod checker;
mod cluster_faults;
mod concurrency;
mod instance;
mod journal;
mod ownership;
mod plan;
mod recorder;
mod request_faults;
mod runner;
mod violation;
mod workload;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use self::plan::Plan;

const DEFAULT_SEEDS: Range<u64> = 0..200;

fn get_seed_range() -> Range<u64> {
    let Ok(text) = std::env::var("KEYLANE_SEEDS") else { return DEFAULT_SEEDS };
    let parse_seed =
        |text: &str| text.parse::<u64>().expect("KEYLANE_SEEDS must be a seed such as 17, or a range such as 0..500");
    match text.split_once("..") {
        Some((start, end)) => parse_seed(start)..parse_seed(end),
        None => parse_seed(&text)..parse_seed(&text) + 1,
    }
}

#[test]
fn every_promise_holds_under_faults_and_all_records_finish_after_recovery() {
    let seeds = get_seed_range();
    let (next_seed, failed_seeds) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let run_seeds = || {
        for seed in
            std::iter::repeat_with(|| next_seed.fetch_add(1, Ordering::Relaxed)).take_while(|&seed| seed < seeds.end)
        {
            let run = runner::run_seed(seed);
            if seeds.end - seeds.start == 1 {
                println!("{:?}", run.plan);
                for entry in &run.journal {
                    println!("{entry}");
                }
            }
            if let Err(violation) = checker::check_journal(run.plan, &run.journal) {
                println!("KEYLANE_SEEDS={seed}: {violation}");
                failed_seeds.lock().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(run_seeds);
        }
    });
    let failed_seeds = failed_seeds.into_inner();
    assert!(failed_seeds.is_empty(), "of the seeds {seeds:?}, these failed: {failed_seeds:?}");
}

#[test]
fn same_seed_produces_identical_journal() {
    for seed in 0..20 {
        let (first, second) = (runner::run_seed(seed).journal, runner::run_seed(seed).journal);
        let difference = first.iter().zip(&second).find(|(first, second)| first != second);
        assert_eq!((difference, first.len()), (None, second.len()), "seed {seed}");
    }
}

/// Shows that runs have several workers and reach their limit, and that the checker would detect one call too many.
#[test]
fn runs_reach_their_concurrency_limit() {
    let has_reached_limit = |seed| {
        let run = runner::run_seed(seed);
        let lower_plan = Plan { concurrency: run.plan.concurrency - 1, ..run.plan };
        let result = checker::check_journal(lower_plan, &run.journal);
        run.plan.concurrency >= 8 && result.is_err_and(|violation| violation.contains("concurrency limit"))
    };
    assert!((0..50).any(has_reached_limit));
}
