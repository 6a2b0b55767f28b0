"""Writes Spark's answers to `spark_cases` as JSON, for the `conformance_spark` tests to compare with.

Usage: spark_answers.py OUTPUT
"""

import json
import sys
from pathlib import Path
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession, functions

import spark_cases

SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": spark_cases.TIME_ZONE,
    "spark.sql.timeType.enabled": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.variable.substitute": "false",
    "spark.sql.shuffle.partitions": "1",
    # Each expression must run whole inside its own guard, so nothing may be hoisted out of it.
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.sql.alwaysInlineCommonExpr": "true",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
}
EXPRESSIONS_PER_QUERY = 200


def guarded(spark: SparkSession, sql: str) -> Column:
    """An array of the expression's value as text, or null for a row on which it fails."""
    session: Any = spark
    parsed = session._jsparkSession.sessionState().sqlParser().parseExpression(f"`array`(string({sql}))")
    package = session._jvm.org.apache.spark.sql
    return Column(package.classic.ExpressionUtils.column(package.catalyst.expressions.TryEval(parsed)))


def answers(spark: SparkSession, data: DataFrame, expressions: list[str]) -> list[dict[str, Any]]:
    """Each expression's type and values, or the reason that Spark refuses it."""
    try:
        types = [field.dataType.simpleString() for field in data.selectExpr(*expressions).schema]
        rows = data.select(*(guarded(spark, sql).alias(str(at)) for at, sql in enumerate(expressions))).collect()
    except PySparkException as error:
        if len(expressions) == 1:
            return [{"sql": expressions[0], "refused": str(error).splitlines()[0]}]
        half = len(expressions) // 2
        return answers(spark, data, expressions[:half]) + answers(spark, data, expressions[half:])
    return [{"sql": sql, "type": types[at], "values": [row[at] for row in rows]} for at, sql in enumerate(expressions)]


def query_answer(spark: SparkSession, sql: str) -> dict[str, Any]:
    """A query's rows as text, or none if it fails."""
    result = spark.sql(sql)
    result = result.toDF(*(f"c{at}" for at in range(len(result.columns))))
    try:
        rows = result.select(*(functions.col(name).cast("string") for name in result.columns)).collect()
    except PySparkException:
        return {"sql": sql, "rows": None}
    return {"sql": sql, "rows": [list(row) for row in rows]}


def main() -> None:
    spark = SparkSession.builder.master("local[1]").config(map=dict(SETTINGS)).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    columns = spark_cases.columns()
    rows = ", ".join(f"({', '.join(row)})" for row in zip(*columns.values(), strict=True))
    data = spark.sql(f"SELECT * FROM VALUES {rows} AS data({', '.join(columns)})").coalesce(1).localCheckpoint()
    data.createTempView("data")
    expressions = spark_cases.expressions()
    starts = range(0, len(expressions), EXPRESSIONS_PER_QUERY)
    document = {
        "version": spark.version,
        "time_zone": spark_cases.TIME_ZONE,
        "columns": columns,
        "expressions": [
            answer for at in starts for answer in answers(spark, data, expressions[at : at + EXPRESSIONS_PER_QUERY])
        ],
        "queries": [query_answer(spark, sql) for sql in spark_cases.queries()],
    }
    Path(sys.argv[1]).write_text(json.dumps(document), encoding="utf-8")
    spark.stop()


if __name__ == "__main__":
    main()
