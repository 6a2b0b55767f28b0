//! Rules and queries through the library's interface.

use std::sync::Arc;

use crate::project::Project;
use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, DictionaryArray, Int64Array, RecordBatch, StringViewArray, UInt32Array,
};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, UInt32Type};
use chrono_tz::Tz;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use sluicebox::rules::{
    DatePattern, Evaluated, ParsedDateTime, Rule, RuleError, Scope, function_reference, java_regex, plan_query, session,
};

/// One row's result as a cast to string spells it: an error, a null or a text.
pub(crate) type Cell = Result<Option<String>, String>;

pub(crate) fn scope_of(batch: &RecordBatch, zone: Tz) -> Scope {
    let mut scope = Scope::new().with_time_zone(zone);
    for field in batch.schema().fields() {
        scope.add(None, field.name(), field.data_type().clone());
    }
    scope
}

pub(crate) fn cells(rule: &Rule, columns: &[ArrayRef], rows: usize) -> Vec<Cell> {
    let Evaluated { values, errors } = rule.clone().cast_to(&DataType::Utf8View).unwrap().evaluate(columns, rows);
    let values = cast(&values, &DataType::Utf8View).unwrap();
    let mut cells: Vec<Cell> = values.as_string_view().iter().map(|text| Ok(text.map(str::to_owned))).collect();
    for error in errors {
        assert_eq!(std::mem::replace(&mut cells[error.row], Err(error.message)), Ok(None));
    }
    cells
}

pub(crate) fn dictionary_encoded(column: &ArrayRef) -> ArrayRef {
    let encoded = DataType::Dictionary(Box::new(DataType::UInt32), Box::new(DataType::Utf8View));
    cast(column, if *column.data_type() == DataType::Utf8View { &encoded } else { column.data_type() }).unwrap()
}

pub(crate) fn context(zone: Tz) -> SessionContext {
    let config = SessionConfig::new().set_str("datafusion.execution.time_zone", zone.name());
    SessionContext::new_with_state(session(SessionStateBuilder::new().with_config(config)).build())
}

pub(crate) async fn query(context: &SessionContext, sql: &str) -> Result<RecordBatch, String> {
    let plan = plan_query(&context.state(), sql).await.map_err(|error| error.message)?;
    let schema = Arc::clone(plan.schema().inner());
    let batches = DataFrame::new(context.state(), plan).collect().await.map_err(|error| error.to_string())?;
    Ok(concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches).unwrap())
}

/// A result's rows, with each value as a cast to string spells it.
pub(crate) fn rows(batch: &RecordBatch, zone: Tz) -> Vec<Vec<Option<String>>> {
    let spell = |column: &ArrayRef| {
        let mut scope = Scope::new().with_time_zone(zone);
        scope.add(None, "value", column.data_type().clone());
        cells(&Rule::parse("value", &scope).unwrap(), std::slice::from_ref(column), column.len())
    };
    let columns: Vec<_> = batch.columns().iter().map(spell).collect();
    (0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row].clone().unwrap()).collect()).collect()
}

/// Whether two spellings are the same, or are doubles that differ only as two maths libraries may.
pub(crate) fn same_double(left: &str, right: &str) -> bool {
    let near = |(a, b): (f64, f64)| a != 0.0 && (a - b).abs() <= a.abs() * 4.0 * f64::EPSILON;
    left == right || left.parse().ok().zip(right.parse().ok()).is_some_and(near)
}

pub(crate) fn listed_functions() -> Vec<String> {
    function_reference().lines().filter_map(|line| Some(line.split_once('(')?.0.to_owned())).collect()
}

/// Nine rows: the same three, three times over. `status` is a dictionary with a value that no row uses.
fn orders() -> RecordBatch {
    let keys: UInt32Array = [Some(0), Some(1), None].repeat(3).into();
    let statuses = DictionaryArray::new(keys, Arc::new(StringViewArray::from(vec!["open", "7", "unused"])));
    let prices = Decimal128Array::from(vec![1999; 9]).with_precision_and_scale(10, 2).unwrap();
    let counts = Int64Array::from([Some(2), Some(0), None].repeat(3));
    let columns: [(_, ArrayRef); 3] =
        [("status", Arc::new(statuses)), ("Price", Arc::new(prices)), ("n", Arc::new(counts))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn rule(sql: &str) -> Result<Rule, RuleError> {
    Rule::parse(sql, &scope_of(&orders(), Tz::UTC))
}

/// The results for the first three orders, with `!` before an error.
fn results(rule: &Rule) -> Vec<String> {
    let spell = |cell: Cell| cell.map_or_else(|error| format!("!{error}"), |text| text.unwrap_or("null".into()));
    cells(rule, orders().columns(), 9).into_iter().take(3).map(spell).collect()
}

#[test]
fn an_error_marks_its_row_alone_unless_a_condition_guards_it() {
    for (sql, expected) in [
        ("n * price", ["39.98", "0.00", "null"]),
        ("3 / n", ["1.5", "!division by zero", "null"]),
        ("coalesce(3 / n, 0)", ["1.5", "!division by zero", "0.0"]),
        ("n + 9223372036854775806", ["!arithmetic overflow", "9223372036854775806", "null"]),
        ("n <> 0 AND 3 / n > 1", ["true", "false", "null"]),
        ("n = 0 OR 3 / n > 2", ["false", "true", "null"]),
        ("CASE WHEN n = 0 THEN -1 ELSE 7 DIV n END", ["3", "-1", "null"]),
        ("if(n > 5, 1 / 0, n)", ["2.0", "0.0", "null"]),
        ("try_divide(3, n)", ["1.5", "null", "null"]),
        ("cast(status AS int)", ["!the text is not a valid int", "7", "null"]),
        ("if(n = 0, int(status), -1)", ["-1", "7", "-1"]),
        ("try_cast(status AS int)", ["null", "7", "null"]),
        ("url_decode(if(n = 0, '%zz', status))", ["open", "!`url_decode` cannot take this value", "null"]),
        ("transform(array(n, 4), x -> 8 DIV x)", ["[4, 2]", "!division by zero", "[null, 2]"]),
    ] {
        assert_eq!(results(&rule(sql).unwrap()), expected, "{sql}");
    }
}

#[test]
fn constants_have_sparks_values_and_types() {
    for (sql, value, data_type) in [
        ("3 / 2", "1.5", "double"),
        ("7 DIV 2 + 1", "4", "bigint"),
        ("-7 % 3", "-1", "int"),
        ("1.10 * 3", "3.30", "decimal(5,2)"),
        ("2.0 / 3", "0.666667", "decimal(7,6)"),
        ("round(2.675D, 2)", "2.68", "double"),
        ("bround(2.5)", "2", "decimal(2,0)"),
        ("1e7", "1.0E7", "double"),
        ("NULL <=> NULL", "true", "boolean"),
        ("1 IN (2, NULL) IS NULL", "true", "boolean"),
        (r#"'a\tb' || "c" || r'\d'"#, "a\tbc\\d", "string"),
        ("substring('héllo' FROM -4 FOR 2)", "él", "string"),
        (r"regexp_replace('a1b22', '(\\d+)', '<$1>')", "a<1>b<22>", "string"),
        ("split('a,b,', ',')", "[a, b, ]", "array<string>"),
        ("'50%' LIKE '%!%' ESCAPE '!'", "true", "boolean"),
        ("DATE '2024-01-31' + INTERVAL 1 MONTH", "2024-02-29", "date"),
        ("DATE '2024-03-01' - DATE '2024-02-01'", "INTERVAL '29' DAY", "interval day"),
        ("to_timestamp('5 Jan 21 9:05 PM', 'd MMM yy h:mm a')", "2021-01-05 21:05:00", "timestamp"),
        ("date_format(DATE '2024-02-29', 'EEEE d MMMM')", "Thursday 29 February", "string"),
        ("to_char(-12454.8, '99G999D9S')", "12,454.8-", "string"),
        ("format_string('%05d|%.1f', 42, 0.25D)", "00042|0.3", "string"),
        (r#"get_json_object('{"a": [{"b": 1}, {"b": 2}]}', '$.a[*].b')"#, "[1,2]", "string"),
        (r#"from_json('{"a": 1}', 'a int, b date').a"#, "1", "int"),
        ("hash('Spark', array(123), 2)", "-1321691492", "int"),
    ] {
        assert_eq!(results(&rule(sql).unwrap())[0], value, "{sql}");
        assert_eq!(results(&rule(&format!("typeof({sql})")).unwrap())[0], data_type, "{sql}");
    }
}

#[test]
fn text_from_a_short_dictionary_stays_encoded_with_its_nulls_in_the_keys() {
    let evaluated = rule("nullif(upper(status), '7')").unwrap().evaluate(orders().columns(), 9);
    let encoded = evaluated.values.as_dictionary::<UInt32Type>();
    assert_eq!((encoded.keys().null_count(), encoded.values().len()), (6, 3));

    let unused_fails = rule("if(status = 'unused', raise_error('no'), coalesce(status, 'none'))").unwrap();
    assert_eq!(results(&unused_fails), ["open", "7", "none"]);
}

#[test]
fn an_attribute_never_loses_a_fraction_or_a_whole_digit() {
    let as_attribute = |sql: &str, to: DataType| results(&rule(sql).unwrap().cast_to(&to).unwrap());
    assert_eq!(as_attribute("n / 2", DataType::Int64), ["1", "0", "null"]);
    assert!(as_attribute("n / 4", DataType::Int64)[0].contains("has a fraction"));
    assert!(as_attribute("n * price", DataType::Int64)[0].contains("has a fraction"));
    assert_eq!(as_attribute("n * 0.125", DataType::Decimal128(3, 1)), ["0.3", "0.0", "null"]);
    assert_eq!(as_attribute("n * price", DataType::Decimal128(3, 2))[0], "!the value does not fit decimal(3,2)");
}

#[test]
fn names_ignore_case_and_a_bare_name_is_never_a_qualified_column() {
    let mut scope = Scope::new();
    let (raw, amount) =
        (scope.add(Some("raw"), "Net Total", DataType::Utf8View), scope.add(None, "a", DataType::Int64));
    let rule = Rule::parse("A + length(RAW.`net total`) AS `sum`", &scope).unwrap();
    assert_eq!((rule.columns(), rule.alias()), (&[raw, amount][..], Some("sum")));
    assert_eq!(Rule::parse("`net total`", &scope).unwrap_err().hint.unwrap(), "did you mean `raw.Net Total`?");
    assert!(Rule::predicate("a + 1", &scope).unwrap_err().message.contains("bigint"));
}

#[test]
fn a_bad_rule_is_refused_with_its_reason() {
    for (sql, message, hint) in [
        ("uper(status)", "unknown function `uper`", "did you mean `upper`?"),
        ("prise > 1", "unknown column `prise`", "did you mean `Price`?"),
        ("substring(status)", "`substring` cannot take 1 argument", "substring(string|binary, int,"),
        ("year(n)", "`year` takes date as argument 1, not bigint", "CAST"),
        ("n > DATE '2020-01-01'", "`>` does not apply to (bigint, date)", "CAST"),
        ("to_date(status, 'YYYY-MM-dd')", "cannot have `YYYY`", "the year is `yyyy`"),
        ("status RLIKE '(?=a)'", "look-ahead", ""),
        ("DATE '2023-02-29'", "not a valid date", ""),
        ("n >", "expected an expression, found the end", ""),
        ("status = 'open", "unclosed string at line 1, column 10", ""),
        ("sum(n) > 0", "a rule sees one row", ""),
        ("n IN (SELECT 1)", "a rule sees one row", ""),
    ] {
        let error = rule(sql).expect_err(sql);
        assert!(
            error.message.contains(message) && error.hint.as_deref().unwrap_or("").contains(hint),
            "{sql}: {error:?}"
        );
    }
}

#[tokio::test]
async fn nesting_is_limited_and_what_is_within_the_limit_runs() {
    let context = context(Tz::UTC);
    context.register_batch("orders", orders()).unwrap();
    let shapes = [
        ("(", ")"),
        ("abs(", ")"),
        ("- ", ""),
        ("", " + 1"),
        ("CASE WHEN n > 0 THEN ", " END"),
        ("try_cast(", " AS int)"),
    ];
    for (before, after) in shapes {
        let nested = |depth: usize| format!("{}n{}", before.repeat(depth), after.repeat(depth));
        assert_eq!(rule(&nested(190)).unwrap().evaluate(orders().columns(), 9).errors, []);
        // Without optimisation, DataFusion takes seconds to plan at the limit, so only one shape goes that far.
        let depth = if before == "abs(" { 190 } else { 40 };
        assert_eq!(query(&context, &format!("SELECT {} FROM orders", nested(depth))).await.unwrap().num_rows(), 9);
        assert!(rule(&nested(20_000)).unwrap_err().message.contains("levels deep"), "{before}{after}");
    }
    for (before, after) in [("NOT ", ""), ("(n = 1 OR ", ")"), ("", " = true")] {
        let nested =
            |depth: usize| format!("SELECT n FROM orders WHERE {}(n > 0){}", before.repeat(depth), after.repeat(depth));
        query(&context, &nested(40)).await.expect(before);
        assert!(query(&context, &nested(20_000)).await.unwrap_err().contains("levels deep"));
    }
    let alternatives = (0..2000).map(|value| format!("n = {value}")).collect::<Vec<_>>().join(" OR ");
    assert_eq!(results(&rule(&alternatives).unwrap()), ["true", "true", "null"]);
    assert!(rule(&format!("{}n{}", "nullif(".repeat(40), ", 1)".repeat(40))).unwrap_err().message.contains("steps"));
    assert!(rule(&"1".repeat(2 << 20)).unwrap_err().message.contains("bytes long"));
    let unions = vec!["SELECT 1"; 5000].join(" UNION ALL ");
    assert_eq!(query(&context, &vec!["SELECT 1"; 190].join(" UNION ALL ")).await.unwrap().num_rows(), 190);
    assert!(query(&context, &unions).await.unwrap_err().contains("levels deep"));
}

#[test]
fn date_patterns_are_strict() {
    let read = |pattern: &str, text: &str| {
        let ParsedDateTime { date, time, offset_seconds } = DatePattern::new(pattern).unwrap().parse(text)?;
        Some(format!("{date:?} {time:?} {offset_seconds:?}"))
    };
    assert_eq!(read("yyyyMMdd", "20240229").unwrap(), "Some(2024-02-29) None None");
    assert_eq!(read("Hmm", "930").unwrap(), "None Some(09:30:00) None");
    assert_eq!(read("d/M/yy[ HH:mmXXX]", "1/2/03 04:05-01:00").unwrap(), "Some(2003-02-01) Some(04:05:00) Some(-3600)");
    for (pattern, text) in [("yyyyMMdd", "20230229"), ("dd/MM/yyyy", "1/2/2003"), ("yyyy", "2024 "), ("h a", "13 PM")] {
        assert_eq!(read(pattern, text), None, "{text} as {pattern}");
    }
}

#[test]
fn java_classes_stay_ascii() {
    let matches = |pattern: &str, text: &str| regex::Regex::new(&java_regex(pattern).unwrap()).unwrap().is_match(text);
    assert!(matches(r"^\d+\Q.*\E[\w-.]\p{Upper}$", "12.*-A"));
    assert!(!matches(r"\d", "٣") && !matches(r"\w", "é") && matches(r"(?U)\w", "é"));
    assert!(java_regex(r"(a)\1").unwrap_err().message.contains("back reference"));
}

#[tokio::test]
async fn queries_speak_the_dialect_of_rules() {
    let context = context(Tz::UTC);
    context.register_batch("orders", orders()).unwrap();
    let sql =
        "SELECT upper(STATUS), sum(n * price) AS Total, count(*) / 2 FROM Orders WHERE n <> 0 AND 4 / N > 1 GROUP BY 1";
    let batch = query(&context, sql).await.unwrap();
    let names: Vec<_> = batch.schema().fields().iter().map(|field| field.name().clone()).collect();
    assert_eq!(names, ["upper(status)", "Total", "count(*) / 2"]);
    assert_eq!(rows(&batch, Tz::UTC), [["OPEN", "119.94", "1.5"].map(|text| Some(text.to_owned()))]);

    for sql in [
        "SHOW TABLES",
        "DESCRIBE orders;",
        "VALUES (1, 'a')",
        "EXPLAIN SELECT n + 1 FROM orders",
        "SELECT n, n FROM orders",
        "SELECT status, max(n) AS n FROM orders GROUP BY status ORDER BY sum(n), n",
        "SELECT DISTINCT upper(status) FROM orders ORDER BY upper(status)",
    ] {
        assert!(query(&context, sql).await.expect(sql).num_rows() > 0, "{sql}");
    }
    for (sql, message) in [
        ("SELECT 3 / n FROM orders", "division by zero"),
        ("SELECT sum(n + 9223372036854775800) FROM orders", "overflow"),
        ("SELECT explode(array(1)), explode(array(2))", "one generator"),
        ("SELECT 1 + explode(array(1))", "a whole select item"),
        ("SELECT rand() AS a, a", "is random"),
        ("SELECT * FROM orders TABLESAMPLE (5 PERCENT) REPEATABLE (1)", "no seed"),
        (
            &(1..40).fold("SELECT 1 AS a0".to_owned(), |sql, n| format!("{sql}, a{0} + a{0} AS a{n}", n - 1)),
            "too large",
        ),
        ("SELECT prise FROM orders", "unknown column `prise`"),
        ("SELECT strpos(status, 'a') FROM orders", "unknown function `strpos`"),
        ("SELECT * FROM 'orders.csv'", "unknown table"),
        ("SELECT * INTO copy FROM orders", "only queries"),
        ("DROP TABLE orders", "only queries"),
        ("EXPLAIN ANALYZE INSERT INTO orders SELECT * FROM orders", "only queries"),
        ("SET a = 1", "only queries"),
        ("SELECT 1; SELECT 2", "expected the end"),
    ] {
        let error = query(&context, sql).await.expect_err(sql);
        assert!(error.contains(message), "{sql}: {error}");
    }
}

/// A project whose lake exists.
fn with_a_lake() -> Project {
    let project =
        Project::with(&[("t.csv", "id\n1\n"), ("t.yaml", "{entity: t, attributes: [{name: id, type: integer}]}")]);
    project.json(0, &["load", "t.yaml", "t.csv"]);
    project
}

#[test]
fn values_are_gathered_for_many_groups_in_any_order() {
    let project = with_a_lake();
    // Keys that come in order let a grouping give up its first groups early.
    for key in ["id % 3001", "id", "id DIV 7"] {
        let rows = format!(
            "WITH t AS (SELECT {key} AS g, nullif('a text of some length ' || hash(id) % 3, 'a text of some length 0') AS s FROM range(30000))"
        );
        let gathered = "SELECT count(DISTINCT s) AS a, size(collect_set(s)) AS b, size(collect_list(s)) AS c, first(s, true) AS d FROM t GROUP BY g";
        let counted = "SELECT count(*), count(*), sum(n), count(DISTINCT g) FROM (SELECT g, count(*) AS n FROM t WHERE s IS NOT NULL GROUP BY g, s)";
        assert_eq!(
            project.sql(&format!("{rows} SELECT sum(a), sum(b), sum(c), count(d) FROM ({gathered})")),
            project.sql(&format!("{rows} {counted}"))
        );
        assert!(project.sql(&format!("EXPLAIN {rows} {gathered}")).concat().contains("count in each group"));
    }
}

#[test]
fn the_first_rows_of_each_group_are_those_of_a_whole_ranking() {
    let project = with_a_lake();
    let rows = "SELECT id, nullif(hash(id) % 50, 0) AS g, nullif(hash(id, 1) % 90, 0) AS n, \
                'a long common beginning ' || hash(id, 2) % 90 AS s FROM range(30000)";
    for ranking in [
        "row_number() OVER (PARTITION BY g ORDER BY n DESC, id)",
        "rank() OVER (PARTITION BY g, id % 2 ORDER BY n)",
        "dense_rank() OVER (ORDER BY n DESC NULLS FIRST)",
        "dense_rank() OVER (PARTITION BY g ORDER BY s)",
    ] {
        for cut in ["= 1", "= 3", "< 5"] {
            let query = |place| {
                format!(
                    "SELECT count(*), sum(id * place) FROM (SELECT id, {ranking} AS place FROM ({rows})) WHERE {place} {cut}"
                )
            };
            let drops = |place| project.sql(&format!("EXPLAIN {}", query(place))).concat().contains("ContendersExec");
            assert_eq!(project.sql(&query("place")), project.sql(&query("abs(place)")), "{ranking} {cut}");
            assert!(cut != "= 1" || drops("place") && !drops("abs(place)"), "{ranking}");
        }
    }
}

#[test]
fn a_join_between_two_bounds_finds_what_trying_every_pair_does() {
    let project = with_a_lake();
    let tables = "WITH v AS (SELECT id, nullif(hash(id) % 500, 7) * if(id % 2 = 0, 1D, -1D) AS x FROM range(9000)), \
                  r AS (SELECT id, double(id * 20 - 300) AS low, nullif(id * 20 - 300 + hash(id) % 60, 40D) AS high FROM range(30))";
    for join in [
        "v JOIN r",
        "r JOIN v",
        "v LEFT JOIN r",
        "r LEFT JOIN v",
        "v FULL JOIN r",
        "v LEFT JOIN (SELECT * FROM r WHERE low > 1e9) r",
    ] {
        for on in ["x BETWEEN low AND high", "low < x + 1 AND x + 1 < high AND v.id % 3 <> r.id % 3"] {
            let query = |on: &str| {
                format!("{tables} SELECT count(*), count(v.id), count(r.id), sum(v.id * r.id) FROM {join} ON {on}")
            };
            assert_eq!(
                project.sql(&query(on)),
                project.sql(&query(&format!("coalesce({on}, false)"))),
                "{join} ON {on}"
            );
            assert!(
                project.sql(&format!("EXPLAIN {}", query(on))).concat().contains("RangeJoinExec"),
                "{join} ON {on}"
            );
        }
    }
}

#[test]
fn a_result_as_csv_quotes_what_needs_it() {
    let project = with_a_lake();
    let csv = |query| project.call(&["sql", "--format", "csv", query]).stdout;
    let query =
        r#"SELECT 'a"b' AS `x,y`, 'c\nd' AS t, 'é' AS u, -7L AS n, bigint(NULL) AS z, 1.50 AS d, array(1, 2) AS l"#;
    assert_eq!(csv(query), "\"x,y\",t,u,n,z,d,l\n\"a\"\"b\",\"c\nd\",é,-7,,1.50,\"[1, 2]\"\n");
    assert_eq!(csv("SELECT string(NULL) AS only"), "only\n\"\"\n");
}
