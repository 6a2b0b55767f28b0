#!/usr/bin/env python3
"""Records Spark's answer under each query of tests/integration/spark_queries.txt, which `cargo test` holds us to.

The file's first paragraph is the tables, and each other starts with a line that is a query. Needs Java and PySpark.
"""

from pathlib import Path

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession, functions

from spark_answers import SETTINGS

QUERIES = Path(__file__).resolve().parents[1] / "integration" / "spark_queries.txt"


def answer(spark: SparkSession, sql: str) -> list[str]:
    """The names of the columns that have plain ones, and then the rows, which are sorted unless the query does it."""
    try:
        result = spark.sql(sql)
        names = [name if name.replace("_", "").isalnum() else "?" for name in result.columns]
        result = result.toDF(*(f"c{at}" for at in range(len(names))))
        rows = result.select(*(functions.col(name).cast("string") for name in result.columns)).collect()
    except PySparkException:
        return ["fails"]
    lines = ["|".join("null" if value is None else value for value in row) + ";" for row in rows]
    return ["|".join(names), *(lines if sql.endswith("-- in order") else sorted(lines))]


def main() -> None:
    settings = SETTINGS | {"spark.sql.session.timeZone": "UTC"}
    spark = SparkSession.builder.master("local[1]").config(map=dict(settings)).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    tables, *cases = QUERIES.read_text(encoding="utf-8").strip().split("\n\n")
    queries = [case.splitlines()[0] for case in cases]
    answered = ["\n".join([query, *answer(spark, f"{tables} {query}")]) for query in queries]
    QUERIES.write_text("\n\n".join([tables, *answered]) + "\n", encoding="utf-8")
    spark.stop()


if __name__ == "__main__":
    main()
