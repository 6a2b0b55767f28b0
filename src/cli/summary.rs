//! The closing summary of a run: what became of the rows, where the files are, and what to type next.

use console::{style, truncate_str};

use super::arguments::DEFAULT_LAKE;
use super::terminal::{columns, count, counted, plain, shell_word};
use crate::lake::Rows;
use crate::pipeline::{BatchReport, RunReport, Status};

/// The most lines of one kind for one batch, and the most characters of an example.
const MOST_LINES: usize = 8;
const EXAMPLE_WIDTH: usize = 90;

pub(super) fn summary(report: &RunReport, lake: &str) -> String {
    let heading = ["step", "batch", "read", "filtered", "quarantined", "accepted", "result"];
    let mut rows = vec![heading.map(|name| style(name).dim().to_string()).to_vec()];
    rows.extend(report.batches.iter().map(batch_row));
    let mut text = format!("{}\n\n{}", headline(report), columns(&rows, "  ", &[1, 2, 3, 4, 5]));

    for batch in &report.batches {
        let mut lines = columns(&details(batch), "  ", &[0]);
        lines.extend(
            batch.copy.iter().map(|copy| super::copy::details(copy, report.dry_run || batch.batch_id.is_none())),
        );
        if !batch.extra_columns.is_empty() {
            lines += &format!(
                "  not in the model, and left out: {}\n",
                plain(&crate::error::quoted_list(&batch.extra_columns))
            );
        }
        lines.extend(
            limited(batch.notes.iter().map(|note| plain(note)), |more| format!("and {more} more"))
                .map(|note| format!("  {note}\n")),
        );
        if !lines.is_empty() {
            text += &format!("\n{}\n{lines}", style(plain(&batch.step)).bold());
        }
    }

    if report.dry_run {
        return text + "\nThis was a dry run: nothing was changed.\n";
    }
    let option = if lake == DEFAULT_LAKE {
        String::new()
    } else {
        format!(" --lake {}", shell_word(&crate::secret::redact(lake)))
    };
    if let Some(names) = report.batches.iter().find_map(|batch| Some([&batch.entity, batch.staged_in.as_ref()?])) {
        let area = names.map(|name| shell_word(name)).join(" ");
        let commands = ["show", "commit", "drop"].map(|verb| format!("  sluicebox stage {verb} {area}{option}\n"));
        return format!(
            "{text}\nThis was only staged: no golden record has changed.\n\n{}\n{}",
            style("Next").bold(),
            commands.concat()
        );
    }
    let shown = || report.tables.iter().filter(|table| table.rows > 0 || !table.table.starts_with("quarantine."));
    let files: Vec<_> =
        shown().map(|table| vec![format!("{}/", plain(&table.path)), counted(table.rows, "row")]).collect();
    if !files.is_empty() {
        text += &format!("\n{}\n{}\n{}\n", style("Files").bold(), columns(&files, "  ", &[1]), style("Next").bold());
    }
    for (area, wanted) in [("data.", "*"), ("golden.", "*"), ("quarantine.", "_row, _cause, _reason")] {
        if let Some(table) = shown().filter(|table| table.table.starts_with(area)).max_by_key(|table| table.rows) {
            let name = table.table.strip_prefix(area).unwrap_or_default();
            let name = if name.contains('-') || name.starts_with(char::is_numeric) {
                format!("`{name}`")
            } else {
                name.into()
            };
            text += &format!(
                "  sluicebox sql {}{option}\n",
                shell_word(&format!("SELECT {wanted} FROM {area}{name} LIMIT 10"))
            );
        }
    }
    for batch in report.batches.iter().filter(|batch| batch.resolve.as_ref().is_some_and(|own| own.review > 0)) {
        text += &format!("  sluicebox golden review list {}{option}\n", shell_word(&batch.entity));
    }
    text
}

fn headline(report: &RunReport) -> String {
    let statuses = [
        (Status::Succeeded, "succeeded"),
        (Status::Failed, "failed"),
        (Status::Held, "held"),
        (Status::Skipped, "skipped"),
    ];
    let tally =
        statuses.map(|(status, word)| (report.batches.iter().filter(|batch| batch.status == status).count(), word));
    let parts: Vec<_> =
        tally.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
    let outcome = style(parts.join(", "));
    let outcome = if report.status == Status::Succeeded { outcome.green() } else { outcome.red() };
    format!("{}: {outcome} in {:.2} s", style(plain(&report.pipeline)).bold(), report.seconds)
}

fn batch_row(batch: &BatchReport) -> Vec<String> {
    let Rows { read, filtered, quarantined, accepted, .. } = batch.counts.rows;
    let has_rows = batch.status == Status::Succeeded && !batch.entity.is_empty() && batch.resolve.is_none() || read > 0;
    let result = match batch.status {
        Status::Succeeded if batch.entity.is_empty() && batch.copy.is_none() => "passed".into(),
        Status::Succeeded => {
            batch.resolve.as_ref().map_or_else(|| effects(&batch.counts.rows), super::learned::outcome)
        }
        Status::Failed => style("failed; no table changed").red().to_string(),
        Status::Held => style("held").yellow().to_string(),
        Status::Skipped if batch.copy.is_some() => "only reported".into(),
        Status::Skipped => "skipped; nothing new".into(),
    };
    let counts = [read, filtered, quarantined, accepted].map(|rows| if has_rows { count(rows) } else { String::new() });
    [vec![plain(&batch.step), batch.batch_id.map(|id| id.to_string()).unwrap_or_default()], counts.into(), vec![result]]
        .concat()
}

pub(super) fn effects(rows: &Rows) -> String {
    let effects = [
        (rows.inserted, "inserted"),
        (rows.created, "created"),
        (rows.linked, "linked"),
        (rows.updated, "updated"),
        (rows.deleted, "deleted"),
        (rows.unchanged, "unchanged"),
        (rows.superseded, "superseded"),
        (rows.discarded, "discarded"),
    ];
    let effects: Vec<_> =
        effects.iter().filter(|(rows, _)| *rows > 0).map(|(rows, word)| format!("{} {word}", count(*rows))).collect();
    if effects.is_empty() { "no rows".into() } else { effects.join(", ") }
}

/// A line for each cause, filter, warning and imputed attribute, the largest first.
fn details(batch: &BatchReport) -> Vec<Vec<String>> {
    let counts = &batch.counts;
    let kinds = [
        ("quarantined", &counts.causes),
        ("hot key", &counts.hot_keys),
        ("filtered", &counts.filters),
        ("warned", &counts.warnings),
        ("imputed", &counts.imputed),
    ];
    let lines = kinds.into_iter().flat_map(|(verb, by_name)| {
        let mut largest: Vec<_> = by_name.iter().collect();
        largest.sort_by_key(|(_, rows)| std::cmp::Reverse(**rows));
        let line = move |(name, rows): (&String, &u64)| {
            let example = counts.examples.get(name).filter(|_| verb == "quarantined");
            let example =
                example.map(|reason| format!("  {}", style(truncate_str(&plain(reason), EXAMPLE_WIDTH, "...")).dim()));
            vec![count(*rows), verb.into(), plain(name) + &example.unwrap_or_default()]
        };
        limited(largest.into_iter().map(line), move |more| {
            vec![String::new(), verb.into(), format!("and {more} more; see --json")]
        })
    });
    lines.filter(|_| batch.status == Status::Succeeded).collect()
}

fn limited<T>(lines: impl ExactSizeIterator<Item = T>, rest: impl FnOnce(usize) -> T) -> impl Iterator<Item = T> {
    let more = lines.len().checked_sub(MOST_LINES).filter(|more| *more > 0);
    lines.take(MOST_LINES).chain(more.map(rest))
}
