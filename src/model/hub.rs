//! The `hub:` section of a model.

use arrow::array::{ArrayRef, StringArray};
use arrow::error::ArrowError;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::Checker;
use super::{Approval, Attribute, Input, List, Model, OnError, QualityStep, Type, is_default};
use crate::error::Problem;
use crate::exact::cast_exactly;

/// The most ways in which the `any` lists of one rule may combine. Each is searched on its own.
const MAX_ALTERNATIVES: usize = 64;

/// How a master-data domain links, matches and merges its sources.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hub {
    /// The attribute that holds the source's own entity id.
    pub id: String,
    /// The systems that contribute entities.
    pub sources: IndexMap<String, Source>,
    /// The source by whose ids other domains refer to this one, if it does not have their own source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_source: Option<String>,
    /// Data quality steps, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<QualityStep>,
    /// How an entity that has no link finds its golden record. The first rule with a hit decides.
    #[serde(default, rename = "match", skip_serializing_if = "is_default")]
    pub rules: Vec<Match>,
    /// Placeholder values that never match, by attribute.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore: IndexMap<String, List>,
    /// What becomes of an entity that lacks the values for every rule. The default is `quarantine`, or with `resolve`
    /// it is `create`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_rule: Option<NoRule>,
    /// Learned matching, for `resolve` steps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resolve: Option<super::Resolve>,
    /// The sources of an attribute, most trusted first. Those left out rank last, equally.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rankings: IndexMap<String, List>,
    /// Conditions on a golden record, by name. `_tags` lists those that are true.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: IndexMap<String, String>,
}

/// What becomes of an entity that lacks the values for every match rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NoRule {
    /// It is quarantined.
    #[default]
    Quarantine,
    /// It becomes a golden record of its own.
    Create,
}

/// A match rule, or a part of one. It has exactly one of `all`, `any`, `not`, `exact` and `fuzzy`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Match {
    /// What links and reasons call the rule.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Parts that must all hold.
    #[serde(skip_serializing_if = "is_default")]
    pub all: Vec<Match>,
    /// Parts of which one must hold.
    #[serde(skip_serializing_if = "is_default")]
    pub any: Vec<Match>,
    /// A part that must not hold.
    #[serde(skip_serializing_if = "is_default")]
    pub not: Option<Box<Match>>,
    /// An attribute, an attribute of a collection's items or an expression, whose values must be equal.
    #[serde(skip_serializing_if = "is_default")]
    pub exact: Option<String>,
    /// The same, for values that must be similar.
    #[serde(skip_serializing_if = "is_default")]
    pub fuzzy: Option<String>,
    /// What is read from the golden record, where that is not what is read from the entity.
    #[serde(skip_serializing_if = "is_default")]
    pub against: Option<String>,
    /// Whether `exact` tells upper case from lower.
    #[serde(skip_serializing_if = "is_default")]
    pub strict: bool,
    /// How `fuzzy` scores. The default is `jaro_winkler`.
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<Method>,
    /// The least score that `fuzzy` accepts. The default is 0.85.
    #[serde(skip_serializing_if = "is_default")]
    pub at_least: Option<f64>,
}

/// A way to score the likeness of two texts, from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Method {
    /// Jaro's score, raised above 0.7 for a common prefix of up to four characters.
    #[default]
    JaroWinkler,
    /// One less the edit distance over the longer length.
    Levenshtein,
    /// Dice's coefficient on runs of two characters.
    Bigram,
    /// Dice's coefficient on runs of three characters.
    Trigram,
    /// 1 if the Soundex codes are equal, else 0.
    Soundex,
}

/// What a source's `DELETE` does to a golden record that has other links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnDelete {
    /// The link and its values go, and the record stays.
    #[default]
    Unlink,
    /// The record is end-dated.
    EndDate,
}

/// One contributing system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Source {
    /// Whether one golden record may be linked to several of this source's entities.
    #[serde(skip_serializing_if = "is_default")]
    pub multiple_links: bool,
    /// What a `DELETE` does.
    #[serde(skip_serializing_if = "is_default")]
    pub on_delete: OnDelete,
    /// Attributes that are used to match and never mastered.
    #[serde(skip_serializing_if = "is_default")]
    pub exclude: List,
    /// How this source's files differ from the model's `input`.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Input,
    /// How this source writes particular attributes.
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: IndexMap<String, SourceAttribute>,
    /// What this source may do only once a steward approves.
    #[serde(skip_serializing_if = "is_default")]
    pub approval: Approval,
}

/// How one source writes one attribute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct SourceAttribute {
    /// The source's header, or a list of aliases.
    #[serde(skip_serializing_if = "is_default")]
    pub column: Option<List>,
    /// Spark datetime patterns, tried in order.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<List>,
    /// Further spellings of null.
    #[serde(skip_serializing_if = "is_default")]
    pub nulls: Option<List>,
    /// An expression that replaces the value.
    #[serde(skip_serializing_if = "is_default")]
    pub transform: Option<String>,
}

impl Hub {
    /// A later resolve can find what no rule could.
    pub(crate) fn no_rule(&self) -> NoRule {
        self.no_rule.unwrap_or(if self.resolve.is_some() { NoRule::Create } else { NoRule::Quarantine })
    }

    /// Each rule's name: its own, or else its position.
    pub(crate) fn rule_names(&self) -> impl Iterator<Item = String> {
        (1..).zip(&self.rules).map(|(position, rule)| rule.name.clone().unwrap_or_else(|| format!("rule {position}")))
    }

    /// The values of an attribute that never match, in its type. `path` is its name, after its collection's.
    pub(crate) fn placeholders(&self, path: &str, attribute: &Attribute) -> Result<ArrayRef, ArrowError> {
        let texts = StringArray::from_iter_values(self.ignore.get(path).map_or(&[][..], |list| list));
        cast_exactly(&texts, &attribute.kind.data_type())
    }
}

impl Match {
    /// The entity's attribute and the golden record's, if this part is a comparison.
    pub(crate) fn compared(&self) -> Option<(&str, &str)> {
        let ours = self.exact.as_deref().or(self.fuzzy.as_deref())?;
        Some((ours, self.against.as_deref().unwrap_or(ours)))
    }

    /// The least score that a `fuzzy` part accepts.
    pub(crate) fn least_score(&self) -> f64 {
        self.at_least.unwrap_or(0.85)
    }

    /// The ways in which the part can hold, each a list of `exact`, `fuzzy` and `not` parts that must all hold.
    /// `None` if there are too many.
    pub(crate) fn alternatives(&self) -> Option<Vec<Vec<&Self>>> {
        let bounded = |ways: Vec<_>| (ways.len() <= MAX_ALTERNATIVES).then_some(ways);
        if !self.any.is_empty() {
            self.any.iter().try_fold(Vec::new(), |ways, part| bounded([ways, part.alternatives()?].concat()))
        } else if !self.all.is_empty() {
            self.all.iter().try_fold(vec![Vec::new()], |ways, part| {
                let endings = part.alternatives()?;
                let pairs = ways.iter().flat_map(|way| endings.iter().map(move |ending| [&way[..], ending].concat()));
                bounded(pairs.collect())
            })
        } else {
            Some(vec![vec![self]])
        }
    }
}

impl Model {
    /// Whether a part's values can be searched by. A reference to the hub itself is known only at the entity's turn.
    pub(crate) fn narrows_search(&self, part: &Match) -> bool {
        let attribute =
            part.exact.as_ref().map(|ours| self.attribute_at(ours).map(|(outer, item)| item.unwrap_or(outer)));
        attribute.is_some_and(|attribute| attribute.is_none_or(|found| found.entity.as_ref() != Some(&self.entity)))
    }

    /// The model as one source of its hub writes it.
    pub(crate) fn for_source(&self, source: &Source) -> Self {
        let mut model = Self { input: self.input.overridden_by(&source.input), ..self.clone() };
        for attribute in &mut model.attributes {
            let name = attribute.name.clone();
            attribute.write_as(source.attributes.get(&name));
            for item in &mut attribute.attributes {
                item.write_as(source.attributes.get(&format!("{name}.{}", item.name)));
            }
            if source.exclude.contains(&name) {
                attribute.drop_checks();
            }
        }
        model
    }
}

impl Attribute {
    fn write_as(&mut self, own: Option<&SourceAttribute>) {
        let Some(own) = own.cloned() else { return };
        self.column = own.column.unwrap_or(self.column.clone());
        self.format = own.format.unwrap_or(self.format.clone());
        self.nulls = own.nulls.unwrap_or(self.nulls.clone());
        self.transform = own.transform.or(self.transform.take());
    }

    /// What a source excludes is never stored, so nothing that is wrong with it stands in the entity's way.
    fn drop_checks(&mut self) {
        (self.on_error, self.length) = (OnError::Nullify, self.kind.is_text().then_some(usize::MAX));
        (self.min_length, self.pattern, self.values, self.validate) = Default::default();
    }
}

impl<'a> Checker<'a> {
    pub(super) fn hub(&mut self, hub: &Hub) {
        self.attribute_named("hub/id", &hub.id);
        self.forbid(hub.sources.is_empty(), "hub/sources", "a hub needs at least one source");
        let only_the_id = self.model.attributes_in_use().all(|attribute| attribute.name == hub.id);
        self.forbid(only_the_id, "attributes", "a hub needs at least one attribute besides its id");
        for (name, source) in &hub.sources {
            self.source(hub, name, source);
        }
        let names: Vec<_> = hub.rule_names().collect();
        for (index, (rule, name)) in hub.rules.iter().zip(&names).enumerate() {
            let path = format!("hub/match/{index}");
            self.forbid(names[..index].contains(name), &path, format!("two match rules are named `{name}`"));
            if self.match_part(hub, &path, rule) {
                self.searchable(&path, name, rule);
            }
        }
        for name in hub.ignore.keys() {
            let path = format!("hub/ignore/{name}");
            if let Some(attribute) = self.plain_value(hub, &path, name) {
                let message = format!("`{name}` is {}, and a value to ignore is not", attribute.kind);
                self.forbid(hub.placeholders(name, attribute).is_err(), &path, message);
                let message = format!("`{name}` is a reference: list its placeholders as its `nulls`");
                self.forbid(attribute.kind == Type::Reference, &path, message);
            }
        }
        if let Some(source) = hub.default_source.as_ref().filter(|source| !hub.sources.contains_key(*source)) {
            let problem = Problem::new(format!("the hub has no source `{source}`"));
            self.report("hub/default_source", problem.suggest(source, hub.sources.keys()));
        }
        self.quality_steps(hub);
        for (name, ranking) in &hub.rankings {
            self.ranking(hub, name, ranking);
        }
        hub.resolve.iter().for_each(|resolve| self.resolve(hub, resolve));
    }

    fn source(&mut self, hub: &Hub, name: &str, source: &Source) {
        let path = format!("hub/sources/{name}");
        self.identifier(&path, "a source", name);
        self.input(&format!("{path}/input"), &source.input);
        for (name, own) in &source.attributes {
            let path = format!("{path}/attributes/{name}");
            match self.model.attribute_at(name) {
                Some((attribute, None)) if attribute.is_collection() => {
                    let is_more = *own != SourceAttribute { column: own.column.clone(), ..SourceAttribute::default() };
                    self.forbid(is_more, &path, "a collection has only a `column`: name an attribute of its items");
                }
                Some(_) => {}
                None => drop(self.attribute_named(&path, name)),
            }
        }
        for attribute in source.exclude.iter() {
            self.mastered(hub, &format!("{path}/exclude"), attribute);
        }
        for attribute in source.approval.fields.iter() {
            self.mastered(hub, &format!("{path}/approval/fields"), attribute);
        }
    }

    fn ranking(&mut self, hub: &Hub, name: &str, ranking: &[String]) {
        let path = format!("hub/rankings/{name}");
        self.mastered(hub, &path, name);
        for (index, source) in ranking.iter().enumerate() {
            if !hub.sources.contains_key(source) {
                let problem = Problem::new(format!("the hub has no source `{source}`"));
                self.report(&path, problem.suggest(source, hub.sources.keys()));
            }
            self.forbid(ranking[..index].contains(source), &path, format!("`{source}` is ranked twice"));
        }
    }

    /// An attribute that golden records have: any but the id.
    pub(super) fn mastered(&mut self, hub: &Hub, path: &str, name: &str) -> Option<&'a Attribute> {
        self.forbid(
            name == hub.id,
            path,
            format!("`{name}` is each source's own id, which golden records do not have"),
        );
        self.attribute_named(path, name)
    }

    /// A mastered attribute that is not a collection, or an attribute of a collection's items.
    fn plain_value(&mut self, hub: &Hub, path: &str, name: &str) -> Option<&'a Attribute> {
        if let Some((_, Some(item))) = self.model.attribute_at(name) {
            return Some(item);
        }
        let attribute = self.mastered(hub, path, name)?;
        let message = format!("`{name}` is a collection: name an attribute of its items, as `{name}.<attribute>`");
        self.forbid(attribute.is_collection(), path, message);
        Some(attribute).filter(|attribute| !attribute.is_collection())
    }

    /// The attribute on one side of a comparison. An expression is checked when it is compiled.
    fn side(&mut self, hub: &Hub, path: &str, text: &str) -> Option<&'a Attribute> {
        let is_name = text.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '.');
        (is_name || self.model.attribute_at(text).is_some()).then(|| self.plain_value(hub, path, text)).flatten()
    }

    /// Returns whether the part and those in it each have one form.
    fn match_part(&mut self, hub: &Hub, path: &str, part: &Match) -> bool {
        let (exact, fuzzy) = (part.exact.is_some(), part.fuzzy.is_some());
        let forms = [!part.all.is_empty(), !part.any.is_empty(), part.not.is_some(), exact, fuzzy];
        let mut well_formed = forms.into_iter().filter(|given| *given).count() == 1;
        self.forbid(!well_formed, path, "write exactly one of `all`, `any`, `not`, `exact` and `fuzzy` here");
        let scored = fuzzy && part.method != Some(Method::Soundex);
        for (key, given, fits, what) in [
            ("against", part.against.is_some(), exact || fuzzy, "`exact` and `fuzzy`"),
            ("strict", part.strict, exact, "`exact`"),
            ("method", part.method.is_some(), fuzzy, "`fuzzy`"),
            ("at_least", part.at_least.is_some(), scored, "`fuzzy` with a method other than `soundex`"),
        ] {
            self.forbid(given && !fits, &format!("{path}/{key}"), format!("`{key}` applies only to {what}"));
        }
        let out_of_range = part.at_least.is_some_and(|score| !(score > 0.0 && score <= 1.0));
        self.forbid(out_of_range, &format!("{path}/at_least"), "`at_least` is a score above 0 and at most 1");
        self.comparison(hub, path, part);

        let listed = [("all", &part.all), ("any", &part.any)].into_iter().flat_map(|(key, parts)| {
            parts.iter().enumerate().map(move |(index, inner)| (format!("{path}/{key}/{index}"), inner))
        });
        for (path, inner) in listed.chain(part.not.as_deref().map(|inner| (format!("{path}/not"), inner))) {
            self.forbid(inner.name.is_some(), &format!("{path}/name"), "only a whole rule has a `name`");
            well_formed &= self.match_part(hub, &path, inner);
        }
        well_formed
    }

    fn comparison(&mut self, hub: &Hub, path: &str, part: &Match) {
        let Some((ours, _)) = part.compared() else { return };
        let key = if part.exact.is_some() { "exact" } else { "fuzzy" };
        let ours = self.side(hub, &format!("{path}/{key}"), ours);
        let path = format!("{path}/against");
        let theirs = part.against.as_ref().and_then(|name| self.side(hub, &path, name));
        let theirs_or_same = if part.against.is_some() { theirs } else { ours };
        let [our_domain, their_domain] = [ours, theirs_or_same].map(|side| side.and_then(|side| side.entity.as_ref()));
        let message = "a reference is compared by `exact`, with a reference to the same entity";
        self.forbid(our_domain != their_domain || our_domain.is_some() && part.fuzzy.is_some(), &path, message);
        if let (Some(ours), Some(theirs), true) = (ours, theirs, part.exact.is_some()) {
            let (a, b) = (&ours.name, &theirs.name);
            let message = format!("`{a}` is {} and `{b}` is {}, so they are never equal", ours.kind, theirs.kind);
            self.forbid(ours.kind.data_type() != theirs.kind.data_type(), &path, message);
        }
    }

    /// Without an `exact` to narrow the search, every entity would be compared with every golden record.
    fn searchable(&mut self, path: &str, name: &str, rule: &Match) {
        let problem = match rule.alternatives() {
            None => Problem::new(format!("the `any` lists of `{name}` combine in over {MAX_ALTERNATIVES} ways"))
                .hint("split it into several rules"),
            Some(ways) if ways.iter().any(|way| way.iter().all(|part| part.exact.is_none())) => {
                Problem::new(format!("in `{name}`, a `fuzzy` or `not` part has no `exact` beside it"))
                    .hint("put it in an `all` with an `exact` part, such as a birth date or a postcode")
            }
            Some(ways) if ways.iter().any(|way| !way.iter().any(|part| self.model.narrows_search(part))) => {
                Problem::new(format!(
                    "in `{name}`, a reference to `{}` itself has no other `exact` beside it",
                    self.model.entity
                ))
                .hint("put it in an `all` with another `exact` part")
            }
            Some(ways) if ways.iter().any(|way| self.mixes_collections(way)) => {
                Problem::new(format!("`{name}` reads the items of two collections at once"))
                    .hint("put them in different branches of an `any`, or in different rules")
            }
            Some(_) => return,
        };
        self.report(path, problem);
    }

    /// Whether comparisons that must hold together read more than one collection on either side.
    fn mixes_collections(&self, parts: &[&Match]) -> bool {
        let is_mixed = |side: for<'s> fn((&'s str, &'s str)) -> &'s str| {
            let attributes = parts.iter().filter_map(|part| self.model.attribute_at(side(part.compared()?)));
            let collections: Vec<_> = attributes.filter_map(|(outer, item)| item.map(|_| &outer.name)).collect();
            collections.windows(2).any(|pair| pair[0] != pair[1])
        };
        let mut negated = parts.iter().filter_map(|part| part.not.as_ref()?.alternatives()).flatten();
        is_mixed(|sides| sides.0) || is_mixed(|sides| sides.1) || negated.any(|way| self.mixes_collections(&way))
    }
}
