//! Golden records, a hub's entries and comparisons, for a person at a terminal.

use console::{style, truncate_str};

use super::terminal::{columns, plain, shell_word};
use crate::hub::view::{Comparison, GoldenRecord, GoldenVersion, PartOutcome, SourceLink};
use crate::steward::{EntryView, Explanation};

/// Where values stand side by side, each is cut to this width. `--json` has them whole.
const WIDTH: usize = 48;

pub(super) fn cell(value: &Option<String>) -> String {
    value.as_deref().map(|value| truncate_str(&plain(value), WIDTH, "...").into_owned()).unwrap_or_default()
}

pub(super) fn heading<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Vec<String> {
    names.into_iter().map(|name| style(name.as_ref()).dim().to_string()).collect()
}

fn listed<T: ToString>(items: &[T]) -> String {
    plain(&items.iter().map(T::to_string).collect::<Vec<_>>().join(", "))
}

fn link_name(link: &SourceLink) -> String {
    plain(&link.id.as_ref().map_or(link.source.clone(), |id| format!("{}:{id}", link.source)))
}

pub(super) fn record(record: &GoldenRecord) -> String {
    let state = if record.live { "" } else { ", end-dated" };
    let asked = record.asked_for.map(|id| format!(", which {id} was merged into")).unwrap_or_default();
    let mut text = format!("{}{asked}{state}\n", style(format!("Golden record {}", record.golden_id)).bold());

    let mut rows = vec![heading(["field", "value", "from", "same in", "other values"])];
    for (field, value) in record.values.iter().enumerate() {
        let others =
            record.links.iter().filter(|link| link.values[field].is_some() && link.values[field] != value.value);
        let others: Vec<_> =
            others.map(|link| format!("{} in {}", cell(&link.values[field]), link_name(link))).collect();
        let same: Vec<_> = value.agreeing.iter().filter(|source| Some(*source) != value.source.as_ref()).collect();
        rows.push(vec![plain(&value.field), cell(&value.value), cell(&value.source), listed(&same), others.join("; ")]);
    }
    text += &columns(&rows, "  ", &[]);

    let mut rows = vec![heading(["link", "by rule", "batch", "delivery", "record"])];
    rows.extend(record.links.iter().map(|link| {
        let numbers = [link.batch_id, link.delivery_id, link.row].map(|number| cell(&number.map(|n| n.to_string())));
        [vec![link_name(link), cell(&link.rule)], numbers.into()].concat()
    }));
    text += &format!("\n{}", columns(&rows, "  ", &[2, 3, 4]));
    for (what, items) in [
        ("pending for", listed(&record.pending_sources)),
        ("merged from", listed(&record.merged_from)),
        ("kept apart from", listed(&record.separated_from)),
    ] {
        text.extend((!items.is_empty()).then(|| format!("  {what} {items}\n")));
    }
    let rows =
        [heading(["batch", "time", "by", "step", "change"])].into_iter().chain(record.history.iter().map(version));
    text + "\n" + &columns(&rows.collect::<Vec<_>>(), "  ", &[0])
}

fn version(version: &GoldenVersion) -> Vec<String> {
    let shown = |value: &Option<String>| if value.is_some() { cell(value) } else { "nothing".into() };
    let changes = version.changes.iter();
    let changes =
        changes.map(|change| format!("{}: {} -> {}", plain(&change.field), shown(&change.from), shown(&change.to)));
    let change = if version.event == "updated" { changes.collect::<Vec<_>>().join("; ") } else { version.event.into() };
    let reason = version.reason.as_ref().map(|reason| format!(" ({})", plain(reason))).unwrap_or_default();
    let time = version.time.map(|time| time.format("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default();
    vec![version.batch_id.to_string(), time, plain(&version.actor), plain(&version.step), change + &reason]
}

pub(super) fn entry(entry: &EntryView, entity: &str) -> String {
    let EntryView { quarantine_id, cause, source, delivery_id, row, candidates, .. } = entry;
    let title = style(format!("Entry {quarantine_id}: {cause}")).bold();
    let mut text =
        format!("{title}\n  {}\n  from {source}, record {row} of delivery {delivery_id}\n\n", plain(&entry.reason));

    let titles = candidates.iter().map(|candidate| {
        let notes = [(candidate.is_linked, ", linked"), (!candidate.record.live, ", end-dated")];
        let notes: String = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note).collect();
        format!("golden {}{notes}", candidate.record.golden_id)
    });
    let mut rows = vec![heading(["field".into(), "entry".into()].into_iter().chain(titles))];
    let whole = [("_op", &entry.operation), ("_record", &entry.record)].into_iter().filter(|(_, text)| text.is_some());
    rows.extend(whole.map(|(name, text)| vec![name.into(), plain(text.as_deref().unwrap_or_default())]));
    for field in &entry.fields {
        let own = match &field.text {
            None => style("(omitted)").dim().to_string(),
            text if field.is_overtaken => format!("{} {}", cell(text), style("(sent again since)").dim()),
            Some(text) if candidates.is_empty() => plain(text),
            text => cell(text),
        };
        let theirs = candidates.iter().map(|candidate| {
            let value = candidate.record.values.iter().find(|value| value.field == field.field);
            value.map(|value| cell(&value.value)).unwrap_or_default()
        });
        rows.push([plain(&field.field), own].into_iter().chain(theirs).collect());
    }
    if !candidates.is_empty() {
        let links = candidates.iter().map(|own| Some(listed(&Vec::from_iter(own.record.links.iter().map(link_name)))));
        let rules = candidates.iter().map(|own| own.comparison.as_ref().and_then(|found| found.matched_by.clone()));
        for (name, cells) in [("links", Vec::from_iter(links)), ("matched by", Vec::from_iter(rules))] {
            rows.push(heading([name, ""]).into_iter().chain(cells.iter().map(cell)).collect());
        }
    }
    text += &(columns(&rows, "  ", &[]) + "\n");
    for action in &entry.actions {
        let more = match (*action, &candidates[..]) {
            ("match", [only]) => format!(" --to {}", only.record.golden_id),
            ("match", _) => " --to ID".into(),
            ("resubmit", _) => " --set NAME=VALUE".into(),
            _ => String::new(),
        };
        text += &format!("  sluicebox quarantine {action} {} {quarantine_id}{more}\n", shell_word(entity));
    }
    text
}

pub(super) fn explanation(why: &Explanation) -> String {
    let [a, b] = why.subjects.each_ref().map(|subject| plain(subject));
    let is_one_record = why.golden_ids[0].is_some() && why.golden_ids[0] == why.golden_ids[1];
    let verdict = match &why.comparison.matched_by {
        Some(rule) => format!("They match, by the rule `{}`.", plain(rule)),
        None => "No rule matches them.".into(),
    };
    let more = match why.comparison.matched_by {
        _ if why.separated => " A steward has separated them, so nothing joins them automatically.",
        None if is_one_record && why.learned.is_none() => {
            " They were joined by other values, or by a merge: `golden show` has each link's rule."
        }
        _ => "",
    };
    let has_rules = !why.comparison.rules.is_empty() || why.learned.is_none();
    let by_rules = has_rules.then(|| format!("{}\n{}", rules(&why.comparison), style(verdict).bold()));
    let parts: Vec<_> = by_rules.into_iter().chain(why.learned.as_ref().map(super::learned::weights)).collect();
    format!("A  {a}\nB  {b}\n\n{}{more}\n", parts.join("\n\n"))
}

fn rules(comparison: &Comparison) -> String {
    let mut rows = vec![heading(["rule", "holds", "A", "B", ""])];
    for rule in &comparison.rules {
        let note = if rule.applies {
            rule.parts[0].note.filter(|_| rule.parts[0].kind == "all").unwrap_or_default()
        } else {
            "A lacks the values for it"
        };
        let name = style(plain(&rule.rule)).bold().to_string();
        rows.push(vec![name, yes_or_no(rule.holds), String::new(), String::new(), note.into()]);
        // The `all` that most rules are says nothing that the rule's own line does not.
        let skipped = usize::from(rule.parts[0].kind == "all");
        rows.extend(rule.parts[skipped..].iter().map(|own| part(own, own.depth + 1 - skipped)));
    }
    columns(&rows, "  ", &[])
}

fn part(part: &PartOutcome, depth: usize) -> Vec<String> {
    let against = part.against.as_ref().map(|other| format!(" against {other}")).unwrap_or_default();
    let name = format!("{}{} {}{against}", "  ".repeat(depth), part.kind, part.field.as_deref().unwrap_or_default());
    let detail = match (part.note, &part.method, part.score.zip(part.at_least)) {
        (Some(note), ..) => note.into(),
        (None, Some(method), Some((score, least))) => format!("{method} {score:.4}, and at least {least} is needed"),
        _ => String::new(),
    };
    vec![plain(&name), yes_or_no(part.holds), cell(&part.a), cell(&part.b), detail]
}

fn yes_or_no(holds: bool) -> String {
    if holds { style("yes").green() } else { style("no").red() }.to_string()
}
