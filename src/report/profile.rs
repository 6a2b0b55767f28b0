//! Charts of an entity's `eda` and `iqm` tables.

use chrono::{Datelike, NaiveDate};
use serde_json::{Map, Value, json};

use super::chart::Line;
use super::overview::Entity;
use super::{select, table};
use crate::api::Sluicebox;
use crate::error::Result;
use crate::lake::Area;

/// How many of a dimension's values are shown.
const VALUES: usize = 8;
/// How many measures are shown, and over how many batches.
const MEASURES: usize = 24;
const BATCHES: usize = 30;

type Record = Map<String, Value>;

/// For each metric, its mean by day, and its spread over each dimension's commonest values.
pub(super) fn eda(sluicebox: &mut Sluicebox, entity: &Entity) -> Result<Value> {
    if entity.rows_in(Area::Eda) == 0 {
        return Ok(Value::Null);
    }
    let eda = table("eda", &entity.name);
    let figures = "sum(`count`) AS n, sum(`nulls`) AS missing, try_divide(sum(`sum`), sum(`count`)) AS mean, \
                   min(minimum) AS minimum, max(maximum) AS maximum";
    // Each dimension divides up the same rows, so one of them gives the days' totals.
    let days = format!(
        "SELECT metric, `date`, {figures} FROM {eda} \
         WHERE coalesce(dimension, '') = (SELECT min(coalesce(dimension, '')) FROM {eda}) GROUP BY 1, 2 ORDER BY 1, 2"
    );
    let values = format!(
        "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY metric, dimension ORDER BY n DESC, `value`) AS place, \
         count(*) OVER (PARTITION BY metric, dimension) AS distinct_values FROM (SELECT metric, dimension, `value`, \
         {figures} FROM {eda} GROUP BY 1, 2, 3)) WHERE place <= {VALUES} ORDER BY metric, dimension, place"
    );
    let (days, values) = (select(sluicebox, &days)?, select(sluicebox, &values)?);
    let metric = |days: &[Record]| {
        let name = &days[0]["metric"];
        let point = |day: &Record| {
            let date: NaiveDate = day["date"].as_str()?.parse().ok()?;
            let height = day[if name.is_null() { "n" } else { "mean" }].as_f64()?;
            Some((f64::from(date.num_days_from_ce()), height, date.format("%-d %b %Y").to_string()))
        };
        let own: Vec<_> = values.iter().filter(|value| value["metric"] == *name).collect();
        let dimensions: Vec<_> = own.chunk_by(|one, next| one["dimension"] == next["dimension"]).collect();
        json!({"name": name, "line": Line::through(days.iter().filter_map(point).collect()), "dimensions": dimensions})
    };
    Ok(days.chunk_by(|one, next| one["metric"] == next["metric"]).map(metric).collect())
}

/// The measures of a batch, or else of the last, that drifted most, each with its levels up to then.
pub(super) fn iqm(sluicebox: &mut Sluicebox, entity: &Entity, batch: Option<u64>) -> Result<Value> {
    if entity.rows_in(Area::Iqm) == 0 {
        return Ok(Value::Null);
    }
    let iqm = table("iqm", &entity.name);
    let ids = format!(
        "SELECT DISTINCT _batch_id FROM {iqm} WHERE NOT is_retry AND _batch_id <= {} ORDER BY 1 DESC LIMIT {BATCHES}",
        batch.unwrap_or(i64::MAX as u64)
    );
    let ids: Vec<_> = select(sluicebox, &ids)?.iter().filter_map(|row| row["_batch_id"].as_u64()).collect();
    let (Some(last), Some(first)) = (ids.first().filter(|last| batch.is_none_or(|id| id == **last)), ids.last()) else {
        return Ok(Value::Null);
    };
    let measures = format!(
        "SELECT attribute, measure, code, level, usual_level, drift FROM {iqm} WHERE _batch_id = {last} \
         AND (measure <> 'nulls' OR level > 0 OR usual_level > 0) \
         ORDER BY abs(drift) DESC NULLS LAST, attribute, measure DESC, level DESC, code LIMIT {MEASURES}"
    );
    let levels = format!(
        "SELECT past._batch_id, past.attribute, past.measure, past.code, past.level FROM {iqm} past JOIN ({measures}) shown \
         ON past.attribute <=> shown.attribute AND past.measure = shown.measure AND past.code <=> shown.code \
         WHERE NOT past.is_retry AND past._batch_id BETWEEN {first} AND {last} ORDER BY 1"
    );
    let (mut measures, levels) = (select(sluicebox, &measures)?, select(sluicebox, &levels)?);
    for measure in &mut measures {
        let is_own = |level: &&Record| ["attribute", "measure", "code"].iter().all(|key| level[*key] == measure[*key]);
        let point = |level: &Record| {
            let id = level["_batch_id"].as_u64()?;
            Some((-(ids.iter().position(|own| *own == id)? as f64), level["level"].as_f64()?, format!("batch {id}")))
        };
        let line = Line::through(levels.iter().filter(is_own).filter_map(point).collect());
        measure.insert("line".into(), json!(line));
    }
    Ok(json!({"batch_id": last, "batches": ids.len(), "measures": measures, "is_cut": measures.len() == MEASURES}))
}
