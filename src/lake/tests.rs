//! The log, the ledger and the conflict rules, with batches that only count.

use std::sync::Arc;

use object_store::memory::InMemory;

use super::*;
use crate::error::Problem;
use crate::storage::Store;

fn store() -> Store {
    Store::over(Arc::new(InMemory::new()))
}

fn load(entity: &str, path: &str) -> BatchRecord {
    let deliveries = vec![DeliveryRecord { path: path.into(), ..DeliveryRecord::default() }];
    BatchRecord { deliveries, ..BatchRecord::new(BatchKind::Load, entity) }
}

/// Commits a batch that sets the counter `last` to its id.
fn commit(lake: &mut Lake, batch: BatchRecord) -> Ended {
    let count = |id| Changes { counters: [("last".into(), id)].into(), ..Changes::default() };
    lake.transact(batch, |_, batch, _| Ok(count(batch.id))).unwrap()
}

fn statuses(lake: &Lake) -> Vec<BatchStatus> {
    lake.ledger().batches().unwrap().iter().map(|batch| batch.status).collect()
}

#[test]
fn old_batches_and_snapshots_are_found_with_or_without_the_files_that_save_time() {
    let store = store();
    let mut lake = Lake::open(store.clone()).unwrap();
    (1..=600).for_each(|id| drop(commit(&mut lake, load("a", &format!("/in/{id}")))));
    let undoes = vec![Undo { batch: 7, deliveries: Vec::new(), redo: false }];
    commit(&mut lake, BatchRecord { undoes, ..BatchRecord::new(BatchKind::Rollback, "") });

    for lost in ["", "_store/ledger", "_store/checkpoints"] {
        if !lost.is_empty() {
            let names = store.list(lost).unwrap();
            assert!(!names.is_empty());
            names.iter().for_each(|name| store.delete(&format!("{lost}/{name}")).unwrap());
        }
        let lake = Lake::open(store.clone()).unwrap();
        let ledger = lake.ledger();
        assert!(ledger.batches().unwrap().iter().map(|batch| batch.id).eq(1..=601));
        let seventh = ledger.last(Topic::Path("/in/7"), |_| true).unwrap().unwrap();
        assert_eq!((seventh.id, seventh.status), (7, BatchStatus::RolledBack));
        assert_eq!(seventh.deliveries[0].rolled_back.map(|mark| (mark.by, mark.redo)), Some((601, false)));
        assert_eq!(lake.changes_of(seventh).unwrap().counters["last"], 7);
        assert!(ledger.last(Topic::Path("/in/601"), |_| true).unwrap().is_none());
        let (late, _) = ledger.delivery(550).unwrap().unwrap();
        assert_eq!(lake.snapshot_at(late.ended_at).unwrap().counter("last"), 550);
        assert_eq!(lake.snapshot_at(late.ended_at - 1).unwrap().counter("last"), 549);
    }
}

#[test]
fn a_batch_is_overtaken_only_by_what_it_reads_or_writes() {
    for (rival, is_overtaken) in [("child", true), ("parent", true), ("other", false)] {
        let store = store();
        let mut lake = Lake::open(store.clone()).unwrap();
        let child = BatchRecord { inputs: ["parent".into()].into(), ..load("child", "/in") };
        let ended = lake.transact(child, |_, _, _| {
            let mut second = Lake::open(store).unwrap();
            assert!(second.is_alive(second.ledger().batch(1).unwrap().unwrap()).unwrap());
            commit(&mut second, load(rival, "/in"));
            Ok(Changes::default())
        });
        assert_eq!(matches!(ended.unwrap(), Ended::Overtaken), is_overtaken, "{rival}");
        assert_eq!(statuses(&lake)[0] == BatchStatus::Overtaken, is_overtaken);
    }
}

#[test]
fn inputs_are_the_batches_whose_work_was_in_the_tables() {
    let mut lake = Lake::open(store()).unwrap();
    let replace = || BatchRecord { fill: Some(crate::model::Fill::Replace), ..load("parent", "/in") };
    let undoes = vec![Undo { batch: 4, deliveries: Vec::new(), redo: false }];
    for batch in [load("parent", "/in"), replace(), load("parent", "/in"), replace()] {
        commit(&mut lake, batch);
    }
    commit(&mut lake, BatchRecord { undoes, ..BatchRecord::new(BatchKind::Rollback, "") });
    lake.transact(load("parent", "/in"), |_, _, _| Err(Problem::new("no").refused())).unwrap();
    commit(&mut lake, BatchRecord { inputs: ["parent".into()].into(), ..load("child", "/in") });
    commit(&mut lake, load("parent", "/in"));
    let inputs = lake.ledger().inputs_of(lake.ledger().batch(7).unwrap().unwrap()).unwrap();
    assert_eq!(inputs.iter().map(|batch| batch.id).collect::<Vec<_>>(), [2, 3]);
}
