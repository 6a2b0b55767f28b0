//! Functions that give several rows or columns, as arrays that DataFusion unnests side by side.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr, Ident, LateralView, Select, SelectItem, TableWithJoins};

use super::{Rewriter, Rewritten};
use crate::rules::RuleError;
use crate::rules::query::tree;
use crate::rules::syntax::{call, text};

pub(in crate::rules::query) const GENERATORS: [&str; 8] =
    ["explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "inline_outer", "stack", "json_tuple"];

/// A generator's name and arguments.
pub(super) type Generator = (String, Vec<Expr>);

pub(in crate::rules::query) fn as_generator(expression: &Expr) -> Option<Generator> {
    let Expr::Function(function) = expression else { return None };
    let name = function.name.to_string().to_lowercase();
    GENERATORS.contains(&&*name).then(|| (name, tree::arguments(function)))
}

impl Rewriter<'_> {
    /// The select items that stand for a generator over the tables of `select`. With no `names`, they have Spark's.
    pub(super) fn generate(
        &self,
        (name, arguments): Generator,
        names: &[Ident],
        select: &Select,
    ) -> Rewritten<Vec<SelectItem>> {
        let (kind, unnest) = name.strip_suffix("_outer").map_or((&*name, "unnest"), |kind| (kind, "unnest_outer"));
        let wrong = || RuleError::new(format!("`{name}` cannot take these arguments"));
        let columns: Vec<(String, Expr)> = match (kind, &arguments[..]) {
            ("explode" | "posexplode", [values]) => {
                let of = |function| call(function, [values.clone()]);
                let mut columns = match self.type_of(values, select) {
                    Ok(DataType::Map(..)) => vec![("key".into(), of("map_keys")), ("value".into(), of("map_values"))],
                    _ => vec![("col".into(), values.clone())],
                };
                if kind == "posexplode" {
                    columns
                        .insert(0, ("pos".into(), call("transform", [columns[0].1.clone(), text("(item, at) -> at")])));
                }
                columns
            }
            ("inline", [records]) => {
                let DataType::List(record) = self.type_of(records, select)? else { return Err(wrong()) };
                let DataType::Struct(fields) = record.data_type() else { return Err(wrong()) };
                fields
                    .iter()
                    .map(|field| (field.name().clone(), call("[]", [records.clone(), text(field.name())])))
                    .collect()
            }
            ("stack", [rows, values @ ..]) if !values.is_empty() => {
                let rows =
                    rows.to_string().parse().ok().filter(|rows| (1..=values.len()).contains(rows)).ok_or_else(wrong)?;
                let width = values.len().div_ceil(rows);
                let cell = |at: usize| values.get(at).cloned().unwrap_or_else(tree::null);
                (0..width)
                    .map(|at| (format!("col{at}"), call("array", (0..rows).map(|row| cell(row * width + at)))))
                    .collect()
            }
            ("json_tuple", [document, keys @ ..]) if !keys.is_empty() => {
                let member = |key: &Expr| {
                    let path = call("concat", [text("$['"), key.clone(), text("']")]);
                    call("array", [call("get_json_object", [document.clone(), path])])
                };
                keys.iter().enumerate().map(|(at, key)| (format!("c{at}"), member(key))).collect()
            }
            _ => return Err(wrong()),
        };
        if !names.is_empty() && names.len() != columns.len() {
            return Err(RuleError::new(format!(
                "`{name}` gives {} columns here, and {} are named",
                columns.len(),
                names.len()
            )));
        }
        let item = |(at, (own, values)): (usize, (String, Expr))| {
            tree::named(
                Expr::Function(tree::function(unnest, [values])),
                names.get(at).map_or(&own, |name| &name.value),
            )
        };
        Ok(columns.into_iter().enumerate().map(item).collect())
    }

    /// Makes each `LATERAL VIEW` a subquery that has the generator in its select list.
    pub(super) fn lateral_views(&self, select: &mut Select) -> Rewritten {
        while !select.lateral_views.is_empty() {
            let LateralView { lateral_view, lateral_view_name, lateral_col_alias, outer } =
                select.lateral_views.remove(0);
            let (mut name, arguments) = as_generator(&lateral_view)
                .ok_or_else(|| RuleError::new("`LATERAL VIEW` takes a generator, such as `explode`"))?;
            if outer && !name.ends_with("_outer") {
                name += "_outer";
            }
            let table = match &select.from[..] {
                [TableWithJoins { relation, joins }] if joins.is_empty() => relation.clone(),
                _ => {
                    return Err(
                        RuleError::new("`LATERAL VIEW` follows one table").with_hint("put the join in a subquery")
                    );
                }
            };
            let (items, qualifier) = (
                self.generate((name, arguments), &lateral_col_alias, select)?,
                tree::qualifier(&table).unwrap_or("exploded").to_owned(),
            );
            // The new columns join the table's own, so the view's name no longer leads to them.
            select.from.clear();
            tree::each_own(select, |expression| {
                if let Expr::CompoundIdentifier(path) = expression
                    && path[0].value == lateral_view_name.to_string()
                    && items.iter().any(|item| tree::name_of(item) == Some(&path[1].value))
                {
                    path[0] = tree::name(&qualifier);
                }
                Ok(())
            })?;
            let inner = tree::select([tree::star()].into_iter().chain(items).collect(), [table]);
            select.from =
                tree::select(Vec::new(), [tree::derived(tree::query(inner), tree::alias(&qualifier, &[]))]).from;
        }
        Ok(())
    }
}
