//! What the learned weights make of two records.

use serde::Serialize;

use super::learned::census;
use super::{Learned, Linked};
use crate::error::Result;
use crate::hub::Desk;
use crate::linkage::{Records, probability};

/// How the probability that two records are one thing comes about. Weights are in bits: each doubles the odds.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct LearnedOdds {
    /// The batch that learned the weights.
    pub learned_by: u64,
    /// The odds for any two records, before anything is compared.
    pub prior: f64,
    /// What each attribute adds.
    pub fields: Vec<FieldWeight>,
    /// The allowance for other ways in which they may be related, such as sharing a household.
    pub related: f64,
    /// The allowance for sharing too little to single one thing out among so many.
    pub common: f64,
    /// The sum of all those.
    pub total: f64,
    /// That they are one thing.
    pub probability: f64,
}

/// What one attribute says.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct FieldWeight {
    /// The attribute.
    pub field: String,
    /// The distinct values of the first record's links.
    pub a: Vec<String>,
    /// And of the second's.
    pub b: Vec<String>,
    /// How alike the closest two are, in words.
    pub level: String,
    /// Less whatever a weightier attribute has already said.
    pub weight: f64,
}

/// One of the two things to compare.
pub(crate) struct Party<'a> {
    pub golden_id: i64,
    /// The source and id of one of its links, unless all are meant.
    pub link: Option<(&'a str, &'a str)>,
}

/// `None` if one of the two is not live, or no resolve has learned from their sources.
pub(crate) fn explain(desk: Desk<'_>, parties: [Party; 2]) -> Result<Option<LearnedOdds>> {
    let Desk { model, snapshot, staging, .. } = desk;
    let Some((hub, learned)) = model.hub.as_ref().zip(Learned::read(staging.store(), snapshot, &model.entity)?) else {
        return Ok(None);
    };
    let linked =
        Linked::of(staging.store(), snapshot, &model.entity, |id| parties.iter().any(|own| own.golden_id == id))?;
    let attributes: Option<Vec<_>> = learned.attributes.iter().map(|name| model.attribute(name)).collect();
    let Some((linked, attributes)) = linked.zip(attributes) else { return Ok(None) };
    let members = |party: &Party| -> Result<Vec<u32>> {
        Ok(match party.link {
            Some(link) => linked.find(&hub.id, [link].into_iter())?.into_iter().flatten().collect(),
            None => (0..).zip(&linked.golden_ids).filter(|(_, id)| **id == party.golden_id).map(|own| own.0).collect(),
        })
    };
    let [a, b] = [members(&parties[0])?, members(&parties[1])?];
    let number = |name: &String| learned.sources.iter().position(|own| own == name);
    let numbers: Vec<_> = linked.source_names.iter().map(number).collect();
    let is_known = |record: &u32| numbers[usize::from(linked.sources[*record as usize])].is_some();
    if a.is_empty() || b.is_empty() || !a.iter().chain(&b).all(is_known) {
        return Ok(None);
    }
    let sources = linked.sources.iter().map(|source| numbers[usize::from(*source)].unwrap_or_default() as u16);
    let census = census(staging.store(), snapshot, &model.entity)?;
    let records = Records::within(&census, linked.columns(hub, &attributes, |_| Ok(()))?, sources.collect());
    let explained = learned.matcher.explain(&records, &a, &b);
    let field = |(column, level, weight): (usize, String, f32)| {
        let field = learned.attributes[column].clone();
        let texts = linked.texts(&field, a.iter().chain(&b).copied())?;
        let [a, b] = [&a, &b].map(|records| {
            let distinct: indexmap::IndexSet<_> =
                records.iter().map(|record| &texts[record]).filter(|text| !text.is_empty()).collect();
            distinct.into_iter().cloned().collect()
        });
        Ok(FieldWeight { field, a, b, level, weight: weight.into() })
    };
    let fields = explained.fields.into_iter().map(field).collect::<Result<Vec<_>>>()?;
    let [prior, related, common, total] =
        [explained.prior, explained.related, explained.common, explained.odds].map(f64::from);
    Ok(Some(LearnedOdds {
        learned_by: learned.batch,
        prior,
        fields,
        related,
        common,
        total,
        probability: probability(explained.odds),
    }))
}
