//! The hub against a plain one-at-a-time model, on crowded random histories of batches and stewards' actions.

mod actions;
mod harness;
mod history;
mod one_at_a_time;
mod plain;
mod service;

use std::collections::BTreeSet;

use rand::prelude::*;

use super::Ruling;
use super::plan::{Limits, Tuning};
use crate::exec::Cause;
use actions::Action;
use harness::{Hub, Settings};
use history::{Entity, FIELDS};
use plain::PlainHub;

/// Small enough for short histories to reach.
const LIMITS: Limits = Limits { hits: 3, listed: 5, candidates: 6 };

fn random_settings(rng: &mut StdRng) -> Settings {
    let tuning = Tuning {
        segment_records: *[12, 30, 1000].choose(rng).unwrap(),
        crowd: *[0, 5, 2048, 2048].choose(rng).unwrap(),
        crowded_hits: *[1, 32, 32].choose(rng).unwrap(),
        whole_hub_ratio: *[0, 0, 100].choose(rng).unwrap(),
        fewest_entities: 16,
        many_links: *[0, 32].choose(rng).unwrap(),
    };
    Settings {
        tuning,
        limits: LIMITS,
        memory: *[1, 80 << 10, 1 << 30, 1 << 30].choose(rng).unwrap(),
        threads: rng.random_range(1..=3),
        run_rows: rng.random_range(5..60),
        ruling: Ruling::default(),
    }
}

/// How many random histories a test runs, unless the environment asks for more.
fn histories(usual: u64) -> u64 {
    std::env::var("SLUICEBOX_HUB_HISTORIES").map_or(usual, |count| count.parse().unwrap())
}

/// Loads a random history into the plain hub, and returns the causes that arose. With a real `hub`, it loads that too,
/// and compares the two after every batch.
fn check_history(seed: u64, mut hub: Option<Hub>) -> BTreeSet<Cause> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let (mut model, variety) = (history::model(rng), rng.random_range(2..=12));
    let mut plain = PlainHub::new(LIMITS);
    for batch in 0..4 {
        if rng.random_bool(0.15) {
            model = history::model(rng);
        }
        let source = *history::SOURCES.choose(rng).unwrap();
        for _ in 0..batch.min(2) {
            let (action, settings) = (Action::random(rng, &plain, source, variety), random_settings(rng));
            plain.act(&model, &action);
            if let Some(hub) = &mut hub {
                let separated = hub.act(&model, &action, &settings);
                let context = format!("seed {seed}, before batch {batch}, {action:?}");
                assert_eq!((hub.contents(), separated), (plain.contents(), plain.separated_pairs()), "{context}");
            }
        }
        let mut entities = history::entities(rng, variety);
        plain.ruling = actions::ruling(rng, &plain, source, &mut entities);
        let settings = Settings { ruling: plain.ruling.clone(), ..random_settings(rng) };
        let rows = plain.load(&model, source, &entities);
        if let Some(hub) = &mut hub {
            let context = format!("seed {seed}, batch {batch}, {settings:?}, {}", serde_json::json!(model.hub));
            assert_eq!(hub.load(&model, source, &entities, &settings).rows, rows, "{context}");
            assert_eq!(hub.contents(), plain.contents(), "{context}");
        }
    }
    plain.causes()
}

#[test]
fn the_hub_equals_the_one_at_a_time_model() {
    const CAUSES: usize = 13;
    let mut seeds = 0..histories(6);
    let mut causes: BTreeSet<_> = seeds.by_ref().flat_map(|seed| check_history(seed, Some(Hub::new()))).collect();
    // The plain hub is much the quicker, so it alone looks for histories that have the rarer causes.
    for seed in seeds.end..seeds.end + 500 {
        if causes.len() < CAUSES && !check_history(seed, None).is_subset(&causes) {
            causes.extend(check_history(seed, Some(Hub::new())));
        }
    }
    assert_eq!(causes.len(), CAUSES, "every cause of a hub should arise: {causes:?}");
}

#[test]
fn cutting_a_history_differently_changes_nothing_but_lineage() {
    for seed in 0..histories(2) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let model = history::model(rng);
        let history = history::SOURCES.map(|source| (source, history::entities(rng, 6)));
        let [whole, cut] = [usize::MAX, 25].map(|most| {
            let mut hub = Hub::new();
            for (source, entities) in &history {
                entities.chunks(most).for_each(|part| drop(hub.load(&model, source, part, &random_settings(rng))));
            }
            hub.contents_in_words()
        });
        assert_eq!(whole, cut, "seed {seed}");
    }
}

#[test]
fn a_record_with_very_many_links_gives_them_up_newest_first() {
    let model = history::model_with("{id: id, sources: {a: {multiple_links: true}}, match: [{exact: code}]}", false);
    let entity = |id: i64, operation| {
        let value = |field| match field {
            "code" => Some("same".to_owned()),
            "name" => Some(format!("name {id}")),
            _ => None,
        };
        Entity::new(id, operation, FIELDS.map(|(field, _)| Some(value(field))))
    };
    let creations = (0..5000).map(|id| entity(id, "upsert"));
    let entities: Vec<_> = creations.chain((2..5000).rev().map(|id| entity(id, "delete"))).collect();
    let settings = Settings {
        tuning: Tuning::default(),
        limits: LIMITS,
        memory: 1 << 30,
        threads: 2,
        run_rows: 4096,
        ruling: Ruling::default(),
    };
    let mut hub = Hub::new();
    let rows = hub.load(&model, "a", &entities, &settings).rows;
    assert_eq!((rows.created, rows.linked, rows.deleted), (1, 4999, 4998));
    assert_eq!(hub.contents().golden, ["1|name 1||same||||||||1"]);
}
