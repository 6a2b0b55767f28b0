//! A select list: items that read earlier ones, `record.*`, `*` as an argument, and generators.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{
    Expr, Select, SelectItem, SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins,
};

use super::{Rewriter, Rewritten, as_generator};
use crate::rules::RuleError;
use crate::rules::query::tree;
use crate::rules::scope::same_name;
use crate::rules::syntax::{self, call, text};

impl Rewriter<'_> {
    pub(super) fn items(&self, select: &mut Select) -> Rewritten {
        self.read_earlier_items(select)?;
        let (mut items, mut generators) = (Vec::new(), 0);
        for mut item in std::mem::take(&mut select.projection) {
            // A field of a struct has its own name, as a column of a table has.
            if let SelectItem::UnnamedExpr(field @ Expr::CompoundIdentifier(path)) = &item
                && let [.., owner, name] = &path[..]
                && !select.from.iter().any(|tables| has_table(tables, &owner.value))
            {
                item = tree::named(field.clone(), &name.value);
            }
            let (expression, names) = match &mut item {
                SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
                SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(&*alias)),
                SelectItem::ExprWithAliases { expr, aliases } => (expr, &aliases[..]),
                wildcard => {
                    items.extend(self.fields(wildcard, select).unwrap_or_else(|| vec![item]));
                    continue;
                }
            };
            match as_generator(expression) {
                Some(generator) => {
                    items.extend(self.generate(generator, names, select)?);
                    generators += 1;
                }
                None => items.push(item),
            }
        }
        select.projection = items;
        // DataFusion would pair their rows up.
        if generators > 1 {
            return Err(RuleError::new("a select list takes one generator").with_hint("write each as a `LATERAL VIEW`"));
        }
        tree::each_own(select, |expression| match as_generator(expression) {
            Some((name, _)) => {
                Err(RuleError::new(format!("`{name}` must be a whole select item, or a `LATERAL VIEW`")))
            }
            None => Ok(()),
        })
    }

    /// Spells out the `*` of `struct(*)` or `hash(*)`.
    pub(super) fn star_arguments(&self, select: &mut Select) -> Rewritten {
        let is_star = |argument: &Expr| matches!(argument, Expr::Wildcard(_));
        let Select { projection, from, lateral_views, .. } = select;
        tree::each_own(projection, |expression| {
            let Some((name, given)) = syntax::as_call(expression).filter(|(_, given)| given.iter().any(is_star)) else {
                return Ok(());
            };
            let mut all = Select {
                from: from.clone(),
                lateral_views: lateral_views.clone(),
                ..tree::select(vec![tree::star()], [])
            };
            self.select(&mut all, &mut None)?;
            let (columns, mut arguments) = (self.schema(tree::query(all))?.columns(), Vec::new());
            for argument in given {
                if !is_star(argument) {
                    arguments.push(argument.clone());
                    continue;
                }
                // Each field of a struct comes after its name.
                let is_struct = name == "named_struct" && arguments.pop().is_some();
                for column in &columns {
                    let table = column.relation.as_ref().map(|table| tree::name(table.table()));
                    let qualified = |table| Expr::CompoundIdentifier(vec![table, tree::name(&column.name)]);
                    arguments.extend(is_struct.then(|| text(&column.name)));
                    arguments.push(self.repeat(&table.map_or_else(|| tree::column(&column.name), qualified))?);
                }
            }
            *expression = call(name, arguments);
            Ok(())
        })
    }

    /// The fields of the struct that `name.*` names, unless that is a table.
    fn fields(&self, item: &SelectItem, select: &Select) -> Option<Vec<SelectItem>> {
        let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(path), _) = item else {
            return None;
        };
        let mut path: Vec<_> = path.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        if select.from.iter().any(|tables| path.last().is_some_and(|name| has_table(tables, &name.value))) {
            return None;
        }
        let record = if path.len() == 1 { Expr::Identifier(path.remove(0)) } else { Expr::CompoundIdentifier(path) };
        let DataType::Struct(fields) = self.type_of(&record, select).ok()? else { return None };
        Some(
            fields
                .iter()
                .map(|field| tree::named(call("[]", [record.clone(), text(field.name())]), field.name()))
                .collect(),
        )
    }

    /// Puts an item's expression where a later one names it, and no table has such a column.
    fn read_earlier_items(&self, select: &mut Select) -> Rewritten {
        let all = || tree::query(Select { from: select.from.clone(), ..tree::select(vec![tree::star()], []) });
        let mut columns = select.from.is_empty().then(|| Some(Vec::new()));
        for at in 1..select.projection.len() {
            let (earlier, [item, ..]) = select.projection.split_at_mut(at) else { continue };
            let name = tree::name_of(item).map(String::from);
            let mut has_changed = false;
            tree::each_own(item, |expression| {
                let Expr::Identifier(read) = &*expression else { return Ok(()) };
                let value = earlier.iter_mut().find_map(|item| match item {
                    SelectItem::ExprWithAlias { expr, alias } if same_name(&alias.value, &read.value) => Some(expr),
                    _ => None,
                });
                if let Some(value) = value
                    && let Some(columns) = columns.get_or_insert_with(|| self.columns(all()).ok())
                    && !columns.iter().any(|column| same_name(column, &read.value))
                {
                    check_repeatable(value, &read.value)?;
                    (*expression, has_changed) = (self.repeat(&*value)?, true);
                }
                Ok(())
            })?;
            if let (true, SelectItem::UnnamedExpr(expression), Some(name)) = (has_changed, &*item, name) {
                *item = tree::named(expression.clone(), &name);
            }
        }
        Ok(())
    }
}

fn has_table(TableWithJoins { relation, joins }: &TableWithJoins, name: &str) -> bool {
    [relation].into_iter().chain(joins.iter().map(|join| &join.relation)).any(|table| match table {
        TableFactor::NestedJoin { table_with_joins, alias: None } => has_table(table_with_joins, name),
        _ => tree::qualifier(table) == Some(name),
    })
}

fn check_repeatable(value: &mut Expr, name: &str) -> Rewritten {
    tree::each_own(value, |part| match syntax::as_call(part) {
        Some(("rand" | "random" | "uuid", _)) => {
            Err(RuleError::new(format!("`{name}` is random, so a later item cannot read it"))
                .with_hint("compute it in a subquery"))
        }
        _ => Ok(()),
    })
}
