"""The orders in Spark, on every core of this machine."""

from pathlib import Path

from pyspark.sql import SparkSession

from .sql import orders_sql


def orders(data: Path, out: Path) -> None:
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "8g")
    for setting in ("spark.driver.host", "spark.driver.bindAddress"):
        builder = builder.config(setting, "127.0.0.1")
    spark = (
        builder.config("spark.ui.enabled", "false")
        .config("spark.sql.parser.escapedStringLiterals", "true")
        .getOrCreate()
    )
    judged, accepted, quarantined = orders_sql(matches="regexp_like", weekday="weekday(as_of_date) + 1")
    spark.read.csv(str(data / "customers.csv"), header=True, inferSchema=True).write.parquet(str(out / "customers"))
    spark.read.parquet(str(out / "customers")).createTempView("customers")
    # Notes hold line breaks, so one task must read the file. The rest of the work is shared out.
    raw = spark.read.csv(str(data / "orders.csv"), header=True, multiLine=True, escape='"')
    raw.repartition(spark.sparkContext.defaultParallelism).createTempView("raw")
    spark.sql(judged).cache().createTempView("judged")
    spark.sql(accepted).write.parquet(str(out / "orders"))
    spark.sql(quarantined).write.parquet(str(out / "quarantine"))
