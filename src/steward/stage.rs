//! Looking at a hub's staging areas, and committing or dropping them.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use serde::Serialize;

use super::{Action, ActionReport};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::fill::columns;
use crate::lake::{Area, Lake};
use crate::pipeline::commit_staged;
use crate::quarantine::staged::{self, AREA, RESULT, StagingArea};
use crate::quarantine::{CAUSE, Open, Overtaken, read_ids};

/// One staging area that holds entities.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct AreaSummary {
    /// Its hub.
    pub entity: String,
    /// Its name.
    pub area: String,
    /// How many entities it holds.
    pub entities: u64,
    /// Those by `_result`: `CREATED`, `LINKED`, `UPDATED`, `UNCHANGED`, `DELETED` or `QUARANTINED`.
    pub results: BTreeMap<String, u64>,
    /// Those that would be quarantined, by `_cause`.
    pub causes: BTreeMap<String, u64>,
}

/// The staging areas of every hub, in order of name.
pub(crate) fn areas(lake: &Lake) -> Result<Vec<AreaSummary>> {
    let mut areas = BTreeMap::<(&str, String), AreaSummary>::new();
    for (id, _) in lake.snapshot().tables().filter(|(id, _)| id.area == Area::Golden) {
        let Some(table) = lake.snapshot().table(&staged::table(&id.name)) else { continue };
        let all = Open::in_files(lake.store(), &table.schema, table.files.to_vec());
        for rows in all.read(&columns(&table.schema, [AREA, RESULT, CAUSE])?) {
            let rows = rows?;
            let [names, results, causes] = [0, 1, 2].map(|at| rows.column(at).as_string_view());
            // A file belongs to one area.
            let area = areas.entry((&id.name, names.value(0).into())).or_default();
            area.entities += rows.num_rows() as u64;
            for (counts, words) in [(&mut area.results, results), (&mut area.causes, causes)] {
                words.iter().flatten().for_each(|word| *counts.entry(word.into()).or_default() += 1);
            }
        }
    }
    Ok(areas.into_iter().map(|((entity, area), own)| AreaSummary { entity: entity.into(), area, ..own }).collect())
}

/// The entities of an area, which must hold some.
pub(crate) fn staged_rows(lake: &Lake, area: StagingArea) -> Result<Open> {
    let entries = Open::of(lake, area.entity)?;
    if area.files(lake).is_empty() {
        let known = areas(lake)?.into_iter().filter(|own| own.entity == area.entity).map(|own| own.area);
        let problem = Problem::new(format!("`{}` has nothing staged in `{}`", area.entity, area.name));
        return Err(problem.suggest(area.name, known).invalid());
    }
    Ok(area.rows(lake, &entries.schema))
}

impl Action {
    /// Empties a staging area. To `commit` it, its entities go into the hub as it is now, in the order of their staging.
    pub(crate) fn close_area(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        name: &str,
        commit: bool,
    ) -> Result<ActionReport> {
        let area = StagingArea { entity: &self.entity, name };
        lake.retrying(|lake| {
            let (rows, files) = (staged_rows(lake, area)?, area.files(lake));
            let model = &self.model(lake)?;
            let entries = files.iter().map(|file| file.rows).sum::<u64>();
            let mut record = self.signed(if commit { "stage commit" } else { "stage drop" });
            record.details = [("area".into(), name.into()), ("entries".into(), entries.into())].into();
            record.inputs = if commit { model.entities_read().cloned().collect() } else { Default::default() };
            let ended = lake.transact(record, |lake, record, staging| {
                let ids = read_ids(lake.store(), &files)?;
                let overtaken = Overtaken::of(lake, &self.entity, &ids)?;
                let mut changes = staged::forget_ids(lake, staging, &self.entity, &ids)?;
                changes.extend(overtaken.forget(lake, staging, &self.entity)?);
                changes.table(staged::table(&self.entity), &rows.schema).remove(&files);
                if commit {
                    commit_staged((lake, engine, staging), model, (&rows, &overtaken), changes, record)
                } else {
                    Ok(changes)
                }
            })?;
            Ok(ended.committed()?.map(|batch| ActionReport {
                batch_id: (!self.dry_run).then_some(batch.id),
                entity: self.entity.clone(),
                entries,
                left_alone: 0,
                overtaken: batch.details.get(staged::OVERTAKEN).and_then(|count| count.as_u64()).unwrap_or(0),
                counts: batch.counts,
            }))
        })
    }
}
