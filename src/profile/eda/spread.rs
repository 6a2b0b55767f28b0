//! Describing groups on a cluster: each group's values are shuffled to one task, which writes its rows.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::groups::{Bundle, Grouped};
use super::{Study, Touched, schema};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::lake::{DataFile, Staging, by_names, row_groups};
use crate::model::Model;
use crate::task::{Job, Shuffle};

/// What a [`Study`] is made from, and where it writes.
#[derive(Serialize, Deserialize)]
pub(super) struct Brief {
    pub staging: Staging,
    pub model: Model,
    #[serde(with = "by_names")]
    pub table: SchemaRef,
}

impl Brief {
    fn study(&self) -> Study {
        Study::of(&self.model, &self.table)
    }
}

/// Finds the days of some files' rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct FindingDays(pub(super) Brief);

impl Job for FindingDays {
    type Share = Vec<DataFile>;
    type Output = Vec<i32>;

    fn run(&self, files: Vec<DataFile>) -> Result<Vec<i32>> {
        let Some(days) = self.0.study().days else { return Ok(Vec::new()) };
        let found = row_groups(self.0.staging.store(), &files, |group| {
            let mut found = foldhash::HashSet::default();
            days.each_run(group.reader, |day, _| _ = found.insert(day))?;
            Ok(found)
        })?;
        Ok(found.into_iter().flatten().collect())
    }
}

/// Describes the groups of the touched days.
#[derive(Serialize, Deserialize)]
pub(crate) struct Describing(pub(super) Brief, pub(super) Touched);

impl Shuffle for Describing {
    type Share = Vec<DataFile>;
    type Piece = Bundle;
    type Output = Vec<DataFile>;

    fn scatter(&self, files: Vec<DataFile>, slices: u32) -> Result<Vec<(u32, Bundle)>> {
        let (Self(brief, touched), study, mut pieces) = (self, self.0.study(), Vec::new());
        for (_, reader) in study.needed(brief.staging.store(), &files, touched)?.into_iter().flatten() {
            let grouped = study.group(reader, touched, Slice::WHOLE)?;
            let dealt = Slice::deal(grouped.iter().flat_map(Grouped::parts), |part| part.key.hash(), slices);
            pieces.extend(dealt.into_iter().map(|(slice, parts)| (slice, Bundle::of(&parts))));
        }
        Ok(pieces)
    }

    fn gather(&self, pieces: Vec<Bundle>) -> Result<Vec<DataFile>> {
        let mut writer = self.0.staging.writer(schema());
        self.0.study().write(pieces.iter().flat_map(Bundle::parts).collect(), &mut writer)?;
        writer.finish()
    }
}
