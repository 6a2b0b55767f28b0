//! The expressions in a `hub:` section: steps' conditions, tags, and the sides of comparisons.

use arrow::datatypes::DataType;

use crate::error::{Error, Problem, Result};
use crate::model::{Attribute, Hub, Match, Model};
use crate::rules::{Rule, Scope};

/// A hub's expressions. A step's read the attributes in use, and the others read those of a golden record.
#[derive(Debug, Default)]
pub(crate) struct HubRules {
    pub steps: Vec<StepRules>,
    pub tags: Vec<(String, Rule)>,
    /// The sides of comparisons that are more than an attribute, each once.
    pub sides: Vec<Rule>,
}

#[derive(Debug)]
pub(crate) struct StepRules {
    pub when: Option<Rule>,
    pub rule: Option<Rule>,
}

/// Compiles a hub's expressions, reporting all their mistakes at once.
pub(crate) fn hub_rules(model: &Model) -> Result<HubRules> {
    let mut problems = Vec::new();
    let rules = compile(model, &mut problems);
    if problems.is_empty() { Ok(rules) } else { Err(Error::Invalid(problems)) }
}

pub(super) fn compile(model: &Model, problems: &mut Vec<Problem>) -> HubRules {
    let Some(hub) = &model.hub else { return HubRules::default() };
    let sent = Reader::new(model, model.attributes_in_use().map(Attribute::as_sent).collect());
    let golden = Reader::new(model, model.attributes_in_use().filter(|found| found.name != hub.id).cloned().collect());
    let mut keep = |path: String, rule: Result<Rule, Problem>| {
        rule.map_err(|problem| problems.push(model.origin.locate(&path, problem))).ok()
    };
    let mut rules = HubRules::default();
    for (index, step) in hub.steps.iter().enumerate() {
        let [when, rule] = [("when", &step.when), ("rule", &step.rule)]
            .map(|(key, sql)| keep(format!("hub/steps/{index}/{key}"), sent.condition(sql.as_ref()?)));
        rules.steps.push(StepRules { when, rule });
    }
    for (name, sql) in &hub.tags {
        let rule = keep(format!("hub/tags/{name}"), Rule::predicate(sql, &golden.scope).map_err(Problem::from));
        rules.tags.extend(rule.map(|rule| (name.clone(), rule)));
    }
    for (index, part) in comparisons(hub) {
        let problem = golden.comparison(part, &mut rules.sides).err();
        problems.extend(problem.map(|problem| model.origin.locate(&format!("hub/match/{index}"), problem)));
    }
    rules
}

/// Every `exact` and `fuzzy` part, with the number of its rule.
fn comparisons(hub: &Hub) -> Vec<(usize, &Match)> {
    let (mut parts, mut next): (Vec<_>, _) = (hub.rules.iter().enumerate().collect(), 0);
    while let Some(&(rule, part)) = parts.get(next) {
        parts.extend(part.all.iter().chain(&part.any).chain(part.not.as_deref()).map(|inner| (rule, inner)));
        next += 1;
    }
    parts.retain(|(_, part)| part.compared().is_some());
    parts
}

/// Reads expressions over some attributes.
struct Reader<'a> {
    model: &'a Model,
    attributes: Vec<Attribute>,
    scope: Scope,
}

impl<'a> Reader<'a> {
    fn new(model: &'a Model, attributes: Vec<Attribute>) -> Self {
        let mut scope = Scope::new().with_time_zone(model.input.time_zone());
        attributes.iter().for_each(|attribute| _ = scope.add(None, &attribute.name, attribute.stored_type()));
        Self { model, attributes, scope }
    }

    fn condition(&self, sql: &str) -> Result<Rule, Problem> {
        self.unmasked(Rule::predicate(sql, &self.scope)?, "`validate` sees the value before it is masked")
    }

    fn unmasked(&self, rule: Rule, hint: &str) -> Result<Rule, Problem> {
        match rule.columns().iter().map(|at| &self.attributes[*at]).find(|read| read.masking().is_some()) {
            Some(read) => Err(Problem::new(format!("`{}` is masked, so the hub cannot read it", read.name)).hint(hint)),
            None => Ok(rule),
        }
    }

    /// Checks a comparison, and adds its expressions to `sides`.
    fn comparison(&self, part: &Match, sides: &mut Vec<Rule>) -> Result<(), Problem> {
        let (ours, theirs) = part.compared().unwrap_or_default();
        let mut type_of = |side: &str| {
            if let Some((attribute, item)) = self.model.attribute_at(side) {
                return Ok(item.unwrap_or(attribute).stored_type());
            }
            let rule = self.side(side)?;
            let data_type = rule.data_type().clone();
            sides.extend(sides.iter().all(|known| known.sql() != side).then_some(rule));
            Ok::<_, Problem>(data_type)
        };
        if type_of(ours)? != type_of(theirs)? && part.exact.is_some() {
            let problem = Problem::new(format!("`{ours}` and `{theirs}` differ in type, so they are never equal"));
            return Err(problem.hint("cast one of them"));
        }
        Ok(())
    }

    fn side(&self, sql: &str) -> Result<Rule, Problem> {
        let rule =
            self.unmasked(Rule::parse(sql, &self.scope)?, "derive an attribute, and give it a mask of its own")?;
        let refuse = |why: &str| Err(Problem::new(format!("`{sql}` cannot be matched on, because it {why}")));
        if rule.columns().iter().any(|at| self.attributes[*at].referenced().next().is_some()) {
            return refuse("reads a reference, which is compared as it is");
        }
        match rule.data_type() {
            _ if rule.columns().is_empty() => refuse("reads no attribute"),
            found if found.is_integer() => Ok(rule.cast_to(&DataType::Int64)?),
            found if found.is_floating() => Ok(rule.cast_to(&DataType::Float64)?),
            DataType::Utf8View | DataType::Boolean => Ok(rule),
            found if found.is_primitive() => Ok(rule),
            _ => refuse("does not give a single text, number, truth value or time"),
        }
    }
}
