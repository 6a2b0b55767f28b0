//! The report and the console, without a browser: guards, escaping, masks, and what the forms do.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use regex::Regex;

use crate::project::Project;
use crate::served::{Answer, Console, encoded};

const ITEMS: &str = "{entity: items, key: [id], attributes: [{name: id, type: integer}, {name: name, type: character}, \
                     {name: stock, type: integer, validate: stock >= 0}]}";

/// Batch 1 accepts items 1 and 5, and quarantines the records 2 to 5.
fn items() -> Project {
    let rows = "id,name,stock\n1,Bolt,5\n2,Nut,many\n3,O'Ring 100%,-1\n4,Größe,-2\n5,Old,1\n5,New,2\n";
    let project = Project::with(&[("items.yaml", ITEMS), ("items.csv", rows)]);
    project.load(&["items.yaml", "items.csv"]);
    project
}

fn batches(project: &Project) -> usize {
    project.sql("SELECT batch_id FROM ledger.batches").len()
}

#[test]
fn a_request_without_the_token_or_from_elsewhere_gets_and_changes_nothing() {
    let project = items();
    let console = Console::of(&project);
    let (bearer, cookie) = (console.bearer(), format!("Cookie: sluicebox={}", console.token));
    let own = format!("Origin: http://{}", console.host);
    let refused: [(&[&str], u16); 10] = [
        (&[], 401),
        (&[&own], 401),
        (&[&own, "Cookie: sluicebox="], 401),
        (&[&own, &bearer[..bearer.len() - 1]], 401),
        (&[&cookie, "Origin: http://other.example"], 403),
        (&[&cookie, "Origin: http://127.0.0.1:1"], 403),
        (&[&cookie, "Origin: null"], 403),
        (&[&bearer, "Origin: http://other.example"], 403),
        (&[&cookie, "Host: other.example", "Origin: http://other.example"], 403),
        (&[&bearer, "Host: localhost.other.example"], 403),
    ];
    let changes = [
        ("/quarantine/items", "do=reject&entry=10000000002"),
        ("/quarantine/items/10000000002", "do=reject"),
        ("/batches/1/rollback", "seen=2"),
        ("/draft", "do=push&base=0&model.entity=more&attribute.name=id&attribute.type=integer"),
    ];
    for (headers, status) in refused {
        for (path, form) in changes {
            assert_eq!(console.send(&format!("POST {path}"), headers, form).status, status, "{path} {headers:?}");
        }
        let page = console.send("GET /quarantine/items", headers, "");
        assert_eq!((page.status, page.body.contains("Nut")), (status, false), "{headers:?}");
    }
    for (path, form) in changes {
        assert_eq!(console.send(&format!("POST {path}"), &[&cookie], form).status, 403, "a cookie alone");
        console.send(&format!("GET {path}?{form}"), &[&cookie, &own], "");
    }
    assert_eq!(batches(&project), 1);
    assert_ne!(Console::of(&project).token, console.token);

    // The same forms do work from the console's own pages.
    for (path, form) in [changes[2], changes[3]] {
        assert_eq!(console.send(&format!("POST {path}"), &[&cookie, &own], form).status, 303);
    }
    assert_eq!(batches(&project), 3);
}

#[test]
fn the_token_is_traded_for_a_cookie_that_only_the_console_is_sent() {
    let project = Project::new();
    let console = Console::of(&project);
    assert_eq!(console.send("GET /?token=guess", &[], "").status, 401);
    let welcome = console.send(&format!("GET /?token={}", console.token), &[], "");
    let (root, cookie) = (welcome.header("location"), welcome.header("set-cookie"));
    assert!(root.len() > 10 && cookie.contains(&format!("; Path={root}; HttpOnly")), "{}", welcome.head);
    let page = console.send(&format!("GET {root}"), &[&format!("Cookie: {}", cookie.split(';').next().unwrap())], "");
    assert!(
        page.says("Nothing has been loaded yet").header("content-security-policy").starts_with("default-src 'none'")
    );
    assert!(!page.body.contains(&console.token));
}

#[test]
fn markup_in_a_cell_a_column_name_a_path_or_a_reason_shows_as_text() {
    const MARKUP: &str = "\"'><xss a=`b`>";
    let quoted = format!("\"{}\"", MARKUP.replace('"', "\"\""));
    let attributes = serde_json::json!([
        {"name": "id", "type": "integer"},
        {"name": "<xss>", "column": "kind", "type": "character", "description": MARKUP, "eda": "dimension"},
        {"name": "size", "type": "integer", "eda": "metric", "filter": {MARKUP: "size IS NULL OR size < 9"}},
    ]);
    let plain = serde_json::json!({"entity": "plain", "description": MARKUP, "attributes": attributes}).to_string();
    let hub = serde_json::json!({"entity": "party", "attributes": attributes, "hub":
        {"id": "id", "sources": {"crm": {}}, "match": [{"name": "<xss>", "all": [{"exact": "size"}]}]}});
    let rows = format!(
        "id,kind,size,<xss> more\n1,{quoted},1,\n2,x{quoted},{quoted},\n3,</textarea><xss>,1,\n4,a,9,\n<xss>\n"
    );
    let plain = plain.replace("\"eda\":\"dimension\"", "\"eda\":\"dimension\",\"iqm\":true");
    let project = Project::with(&[("plain.json", &plain), ("hub.json", &hub.to_string()), ("<xss>.csv", &rows)]);
    project.load(&["plain.json", "<xss>.csv", "--name", MARKUP]);
    project.load(&["hub.json", "<xss>.csv", "--source", "crm"]);
    let console = Console::of(&project);
    let rejected = console.post("/quarantine/plain/10000000005", &[("do", "reject"), ("reason", MARKUP)]);

    let query = encoded(&[("query", "SELECT *, '</textarea><xss>' AS `<xss> too` FROM plain")]);
    let [search, trace] =
        [[("q", MARKUP), ("cause", MARKUP)], [("table", "plain"), ("where", MARKUP)]].map(|own| encoded(&own));
    let typed = [
        format!("/sql?{query}"),
        format!("/quarantine/plain?{search}"),
        format!("/golden?{search}"),
        format!("/lineage?{trace}"),
    ];
    let mut pages = console.crawl(&["/", &typed[0], &typed[1], &typed[2], &typed[3]]);
    pages.push(("rejected".into(), rejected));
    pages.push(("unknown".into(), console.send("GET /entities/%3Cxss%3E", &[&console.bearer()], "")));
    for (path, page) in &pages {
        assert!(!page.body.contains("<xss"), "{path} has markup");
    }
    let shown = [
        "/",
        "/report",
        "/entities/plain",
        "/batches/1",
        "/batches/3",
        "/quarantine/plain/10000000002",
        "/models/plain",
    ];
    for path in
        shown.into_iter().chain(["/quarantine/party/20000000003", "/golden", "/golden/party/1", &typed[0], "unknown"])
    {
        let (_, page) = pages.iter().find(|(own, _)| own == path).unwrap_or_else(|| panic!("no link leads to {path}"));
        assert!(page.body.contains("&lt;xss"), "{path} lacks the text");
    }
}

#[test]
fn masked_values_stay_masked() {
    let model = "{entity: staff, key: [id], attributes: [{name: id, type: integer}, \
                 {name: email, type: character, mask: hash}, {name: age, type: integer}]}";
    let mut project =
        Project::with(&[("m.yaml", model), ("staff.csv", "id,email,age\n1,secret1@x.org,30\n2,secret2@x.org,old\n")]);
    project.mask_key = "correct horse battery staple, and some more";
    project.load(&["m.yaml", "staff.csv"]);
    let console = Console::of(&project);
    let mut pages = console.crawl(&["/"]);
    let unmasked = console.edit(&console.get("/models/staff"), "check", &[("attribute.mask", "hash", "")]);
    unmasked.says("This entity has masks");
    pages.push(("a draft without the mask".into(), unmasked));
    for (path, page) in &pages {
        assert!(!page.body.contains("secret") && !page.body.contains("_sealed"), "{path}");
    }
    console.get("/quarantine/staff?q=secret2").says("No entry matches");

    let edit = [
        ("do", "resubmit"),
        ("was.email", "<sealed>"),
        ("set.email", "<sealed>"),
        ("was.age", "<sealed>"),
        ("set.age", "41"),
    ];
    console.post("/quarantine/staff/10000000002", &edit).says("Resubmitted 1 entry");
    assert_eq!(project.sql("SELECT id, length(email), age FROM staff ORDER BY id"), ["1|32|30", "2|32|41"]);
}

#[test]
fn the_queue_is_searched_by_words_that_are_never_patterns() {
    let project = items();
    let console = Console::of(&project);
    for (fields, found) in [
        (&[("q", "o'ring 100%")][..], "1 to 1 of 1"),
        (&[("q", "GRÖ")], "1 to 1 of 1"),
        (&[("q", "breaks")], "1 to 2 of 2"),
        (&[("q", "breaks nut")], "No entry matches"),
        (&[("q", ".*")], "No entry matches"),
        (&[("q", "10000000002")], "'many' is not an integer"),
        (&[("cause", "VALIDATION_RULE"), ("batch", "1")], "1 to 2 of 2"),
        (&[("cause", "' OR true --")], "No entry matches"),
        (&[("batch", "2")], "No entry matches"),
    ] {
        console.get(&format!("/quarantine/items?{}", encoded(fields))).says(found);
    }
}

#[test]
fn pages_of_a_search_hold_each_row_once_and_in_order() {
    let file = |ids: std::ops::Range<u32>| {
        ids.fold("id,name,stock\n".to_owned(), |rows, id| rows + &format!("{id},n{}x,-1\n", id % 2))
    };
    let project = Project::with(&[("items.yaml", ITEMS), ("a.csv", &file(0..90)), ("b.csv", &file(90..180))]);
    ["a.csv", "b.csv"].iter().for_each(|file| _ = project.load(&["items.yaml", file]));
    let (console, tick) = (Console::of(&project), Regex::new(r#"name="entry" value="(\d+)""#).unwrap());
    let pages = [1, 2, 3].map(|page| console.get(&format!("/quarantine/items?q=N1X&page={page}")).body).concat();
    let listed: Vec<_> = tick.captures_iter(&pages).map(|found| found[1].to_owned()).collect();
    assert_eq!(listed, project.sql("SELECT _quarantine_id FROM quarantine.items WHERE name = 'n1x' ORDER BY 1"));
    assert_eq!(listed.len(), 90);
}

#[test]
fn a_bulk_action_takes_only_what_was_ticked_or_confirmed() {
    let project = items();
    let console = Console::of(&project);
    console.post("/quarantine/items", &[("do", "reject")]).says("no entry is chosen");
    console.post("/quarantine/items?q=nothing", &[("do", "reject"), ("all", "on")]).says("no entry is chosen");
    console
        .post("/quarantine/items", &[("do", "resubmit"), ("all", "on")])
        .says("Resubmit 3 entries?")
        .says("leaves alone 1");
    let all = |confirmed| [("do", "reject"), ("all", "on"), ("confirmed", confirmed), ("reason", "counted wrongly")];
    console.post("/quarantine/items?cause=VALIDATION_RULE", &all("1")).says("Reject 2 entries?");
    assert_eq!(batches(&project), 1);

    console.post("/quarantine/items?cause=VALIDATION_RULE", &all("2")).says("Rejected 2 entries");
    assert_eq!(
        project.sql("SELECT step, reason FROM ledger.batches WHERE batch_id = 2"),
        ["quarantine reject|counted wrongly"]
    );
    console
        .post("/quarantine/items/10000000002", &[("do", "resubmit"), ("set.stock", "few")])
        .says("'few' is not an integer");
    console.post("/quarantine/items/10000000002", &[("do", "resubmit"), ("set.stock", "7")]).says("Duplicate key");
    assert_eq!(project.published("data/items", "id name stock"), ["1|Bolt|5", "2|Nut|7", "5|New|2"]);
}

#[test]
fn a_steward_approves_matches_edits_unlinks_and_merges() {
    let model = "{entity: shop, attributes: [{name: id, type: character}, {name: name, type: character}, \
        {name: opened, type: date}, {name: phones, type: collection, attributes: [{name: number, type: character}]}], \
        hub: {id: id, sources: {crm: {}, web: {approval: {create: true}}}, match: [{name: named, all: [{exact: name}]}]}}";
    let crm = r#"[{"id": "a", "name": "Alder", "opened": "2026-01-02", "phones": [{"number": "555-17"}]}, {"id": "b", "name": "Birch"},
        {"id": "a2", "name": "ALDER", "opened": "2 Jan 2026", "phones": [{"number": "555-17"}]}, {"id": "b2", "name": "birch"}]"#;
    let project =
        Project::with(&[("m.yaml", model), ("crm.json", crm), ("web.csv", "id,name,opened\nw,Cedar,\nx,Elm,never\n")]);
    project.load(&["m.yaml", "crm.json", "--source", "crm"]);
    project.load(&["m.yaml", "web.csv", "--source", "web"]);
    let console = Console::of(&project);
    let links = || project.sql("SELECT id, _golden_id FROM links.shop ORDER BY id");
    let beside = console.get("/quarantine/shop/10000000003").body;
    assert!(beside.contains(r#"<td class="same">2026-01-02"#));
    assert_eq!(beside.matches(r#"class="different""#).count(), 1, "only the name differs");
    console.get("/golden/shop?q=555-17").says("Record 1 Alder").says("1 to 1 of 1");
    console.get("/golden/shop?q=b").says("Record 2 Birch");

    let each = |other| [("do", "match_each"), ("entry", "10000000003"), ("entry", other)];
    console.post("/quarantine/shop", &each("20000000001")).says("entry 20000000001 has no single candidate");
    console.post("/quarantine/shop", &each("10000000004")).says("Matched 2 entries. Batch 3");
    console.post("/quarantine/shop", &[("do", "approve"), ("all", "on"), ("confirmed", "1")]).says("Approved 1 entry");
    assert_eq!(links(), ["a|1", "a2|1", "b|2", "b2|2", "w|3"]);

    let edit = [
        ("do", "edit"),
        ("was.name", "stale"),
        ("set.name", "stale"),
        ("was.opened", ""),
        ("set.opened", "2025-05-06"),
    ];
    console.post("/golden/shop/3", &edit).says("Edited.").says("2025-05-06 steward");
    assert_eq!(project.sql("SELECT name, opened FROM golden.shop WHERE _golden_id = 3"), ["Cedar|2025-05-06"]);
    console.post("/golden/shop/2", &[("unlink", "crm:b2")]).says("Golden record 4");
    console.get("/golden/shop/4/compare?with=crm:b").says("A steward has kept these two apart");
    console.post("/golden/shop/4", &[("do", "merge"), ("with", "3")]).says("Merged.");
    assert_eq!(links(), ["a|1", "a2|1", "b|2", "b2|3", "w|3"]);
    console.get("/golden/shop/4").says("Golden record 4 was merged into this one");
    console
        .edit(&console.get("/models/shop"), "push", &[])
        .says("nothing was pushed")
        .says("1 of 2 sample rows accepted");
    console.crawl(&["/"]);
}

#[test]
fn a_staging_area_is_shown_rehearsed_and_committed_as_it_was_seen() {
    let hub = crate::hub::Hub::with_two_people();
    let stage = |area, csv: &str| {
        hub.project.write("staged.csv", csv);
        hub.project.load(&["person.yaml", "staged.csv", "--source", "web", "--stage", area]);
    };
    let console = Console::of(&hub.project);
    console.get("/staging").says("Nothing is staged");
    stage("trial", "id,name,email\nw1,<i>Cy,cy@x\nw2,Cyril,cy@x\nw3,Ada,ada@example.com\n");
    stage("other", "id,name,email\nw9,Di,di@x\n");
    console.get("/staging").says("Staging 4").says("trial person 3 1 created, 1 linked, 1 quarantined");
    let path = "/staging/person/trial";
    assert!(!console.get(path).says("<i>Cy").says("1 to 3 of 3").body.contains("<i>"));
    console.get(&format!("{path}?result=LINKED")).says("Record 1 by rule email").says("1 to 1 of 1");

    console.post(path, &[("do", "commit"), ("seen", "3")]).says("3 accepted");
    console.post(path, &[("do", "commit"), ("seen", "2"), ("confirmed", "on")]).says("the area has changed");
    assert_eq!(hub.golden("name").len(), 2);
    console.post(path, &[("do", "commit"), ("seen", "3"), ("confirmed", "on")]).says("Committed 3 entities");
    console.post("/staging/person/other", &[("do", "drop"), ("seen", "1")]).says("Dropped 1 entity");
    assert_eq!(hub.links("id _golden_id")[2..], ["w1|3", "w2|3", "w3|1"]);
}

#[test]
fn an_ended_record_is_found_by_name_and_a_refused_edit_keeps_what_was_typed() {
    let mut hub = crate::hub::Hub::with_two_people();
    hub.send("crm", "id,_op\nc2,DELETE\n");
    let console = Console::of(&hub.project);
    console.get("/golden/person?q=crm:c2").says("crm:c2 is golden record 2, which is end-dated");
    let refused = console.post("/golden/person/1?edit=1", &[("do", "edit"), ("was.born", ""), ("set.born", "soon")]);
    assert!(refused.says("Nothing was changed").body.contains(r#"name="set.born" value="soon""#));
}

#[test]
fn a_rollback_does_what_its_preview_showed_or_nothing() {
    let project = items();
    let console = Console::of(&project);
    let seen =
        |page: &Answer| Regex::new(r#"name="seen" value="(\d+)""#).unwrap().captures(&page.body).unwrap()[1].to_owned();
    let first = seen(console.get("/batches/1/rollback").says("data.items 2 0"));
    console.post("/quarantine/items/10000000002", &[("do", "resubmit"), ("set.stock", "7")]);
    let second =
        seen(console.post("/batches/1/rollback", &[("seen", &first)]).says("the lake changed after the preview"));
    console.post("/batches/1/rollback", &[("seen", &second)]).says("cannot be done again");
    assert_eq!(project.published("data/items", "id").len(), 3);
    console.post("/batches/1/rollback", &[("seen", &second), ("accept_losses", "on")]).says("Rolled back.");
    assert_eq!(project.published("data/items", "id").len(), 0);
}

#[test]
fn a_page_shows_the_lake_as_it_is_now() {
    let project = items();
    let console = Console::of(&project);
    console.get("/quarantine").says("1 to 4 of 4");
    std::fs::remove_dir_all(project.path("lake")).unwrap();
    console.get("/quarantine").says("Nothing is waiting");
    project.write("items.csv", "id,name,stock\n7,Pin,x\n");
    project.load(&["items.yaml", "items.csv"]);
    console.get("/quarantine").says("Pin").says("1 to 1 of 1");
}

#[test]
fn the_editor_gives_back_any_model_unchanged() {
    let awkward = r#"
entity: awkward
description: "  two\nlines "
key: ["a, b"]
input: {separator: ";", nulls: ["", "NO"]}
attributes:
  - {name: "a, b", type: character, column: ["x", " y"], values: ["007", "a\nb", "null"], default: " "}
  - {name: "no", type: date, format: ["MMM d, yyyy"], validate: "no IS NULL\n  OR no > DATE '2020-01-01'", optional: true}
  - {name: c, type: character, validate: {"a: b": "c <> 'x: y'", plain: "c <> '#'"}, quality: ["c <> 'a'", "c <> 'b: '"]}
  - {name: d, type: character, length: 3, pattern: '\d+ ', trim: false, bi: {name: D}, mask: none, default: "1.10"}
  - {name: e, type: integer, in_use: false, filter: {named: e > 0}, required: true}
"#;
    let project = Project::with(&[("awkward.yaml", awkward)]);
    project.json(0, &["init", "."]);
    project.json(0, &["run", "pipelines/retail.yaml"]);
    project.json(0, &["model", "push", "awkward.yaml"]);
    let console = Console::of(&project);
    for entity in ["awkward", "orders", "customer", "products"] {
        console
            .edit(&console.get(&format!("/models/{entity}")), "push", &[])
            .says("is the same, so nothing was pushed");
    }
}

#[test]
fn the_editor_pushes_only_a_sound_change_to_the_version_that_it_began_with() {
    let project = items();
    let console = Console::of(&project);
    let editor = console.get("/models/items");
    let rule = |new| [("attribute.validate", "stock >= 0", new)];
    let wrong = console.edit(&editor, "push", &rule("stok > 0"));
    assert!(wrong.says("did you mean stock?").body.contains(r#"data-attribute="2" data-field="validate""#));
    console.edit(&editor, "push", &[("attribute.name", "name", "title")]).says("Nothing was changed").says("Breaking");
    console.edit(&editor, "check", &rule("stock >= -1")).says("4 of 6 sample rows accepted");
    assert!(console.edit(&editor, "download", &rule("low: stock >= -1")).body.contains("{low: stock >= -1}"));
    assert_eq!(project.json(0, &["model", "show", "items"])["attributes"][2]["validate"], "stock >= 0");

    console.edit(&editor, "push", &rule("stock >= -1")).says("Pushed items as version 2");
    console
        .edit(&editor, "push", &rule("stock >= -5"))
        .says("version 2 of items was pushed while you edited version 1");
    assert_eq!(project.json(0, &["model", "show", "items"])["attributes"][2]["validate"], "stock >= -1");

    let sample = [("model.entity", "new_entity", "sales"), ("sample", "", "Sold On,Total\n2026-01-02,1.50\n")];
    console
        .edit(&console.edit(&console.get("/draft"), "infer", &sample), "push", &[])
        .says("Pushed sales as version 1");
    assert_eq!(project.json(0, &["model", "show", "sales"])["attributes"][0]["type"], "date");
}

#[test]
fn the_sql_box_only_reads_and_stops_at_its_last_row() {
    let project = items();
    let console = Console::of(&project);
    console
        .post("/sql", &[("query", "SELECT name, NULL AS none FROM items WHERE id = 1")])
        .says("name none Bolt null 1 row");
    console.post("/sql", &[("query", "DROP TABLE items")]).says("only queries can be run");
    console.post("/sql", &[("query", "SELECT explode(sequence(1, 501))")]).says("499 500 The first 500 rows");
}

#[test]
fn a_report_is_one_page_that_loads_and_runs_nothing() {
    let model = "{entity: sales, attributes: [{name: day, type: date, eda: iterate_by}, \
                 {name: shop, type: character, eda: dimension}, {name: total, type: integer, eda: metric, iqm: true}]}";
    let project = Project::with(&[
        ("sales.yaml", model),
        ("a.csv", "day,shop,total\n2026-01-01,north,10\n2026-01-02,north,30\n"),
        (
            "b.csv",
            "day,shop,total\n2026-01-03,south,30\n2026-01-03,south,30\n2026-01-04,x,'a'\n2026-01-04,x,b\nnever,x,1\n",
        ),
    ]);
    project.json(0, &["init", "."]);
    project.json(0, &["run", "pipelines/retail.yaml"]);
    project.json(0, &["run", "pipelines/subset.yaml"]);
    project.load(&["sales.yaml", "a.csv"]);
    let batch = project.load(&["sales.yaml", "b.csv"])["batch_id"].to_string();
    let report = |more: &[&str]| {
        project.json(0, &[&["report", "--output", "report.html"], more].concat());
        let body = std::fs::read_to_string(project.path("report.html")).unwrap();
        assert!(!Regex::new(r#"<script|<link|<form| src=|href="[^#]|url\([^#]"#).unwrap().is_match(&body));
        Answer { status: 0, head: String::new(), body }
    };
    report(&[]).says("122 read").says("Dropped by not_a_test 3").says("Cluster sizes").says("north 2 0 20");
    let selected = project.published("../subset/orders", "order_id").len();
    report(&["--batch", "7"])
        .says("Relation graph")
        .says(&format!("orders {selected} rows"))
        .says("No rule leads to customer");
    report(&["--batch", &batch]).says("5 read").says("is not an integer 2").says("+50%");
    project.refused(2, &["report", "--output", "none.html", "--batch", "99"], &["there is no batch 99"]);
}

#[test]
fn the_pipeline_counts_only_the_work_that_stands() {
    let project = items();
    project.write("more.csv", "id,name,stock\n8,Pin,1\n");
    project.write("none.yaml", "{entity: none, attributes: [{name: absent, type: integer}]}");
    project.load(&["items.yaml", "items.csv", "--reload"]);
    let rolled_back = project.load(&["items.yaml", "more.csv"])["batch_id"].to_string();
    project.json(0, &["batch", "rollback", &rolled_back]);
    project.json(1, &["load", "none.yaml", "more.csv"]);
    let console = Console::of(&project);
    console.get("/").says("6 read").says("1 step needs attention");
    console.get("/entities/items").says("6 read in 1 load");
    console.crawl(&["/", "/batches/5"]);
}

#[test]
fn no_two_nodes_of_a_graph_overlap_even_with_cycles() {
    const TABLES: usize = 7;
    let (project, mut random) = (Project::with(&[("t.csv", "id\n1\n")]), StdRng::seed_from_u64(1));
    for table in 0..TABLES {
        project.write("t.yaml", format!("{{entity: t{table}, key: [id], attributes: [{{name: id, type: integer}}]}}"));
        project.load(&["t.yaml", "t.csv"]);
    }
    let (console, node) = (Console::of(&project), Regex::new(r"translate\(([\d.]+) ([\d.]+)\)").unwrap());
    for round in 0..5 {
        // A tree reaches every table, and the other relations make cycles and loops.
        let mut pairs = BTreeSet::from_iter((1..TABLES).map(|table| (random.random_range(0..table), table)));
        pairs.extend((0..3 * round).map(|_| (random.random_range(0..TABLES), random.random_range(0..TABLES))));
        let relation =
            |(from, to): &(usize, usize)| format!("{{base: t{from}, referenced: t{to}, columns: {{id: id}}}}");
        let relations = Vec::from_iter(pairs.iter().map(relation)).join(", ");
        let step = format!("{{copy: c, from: lake, to: out{round}, start: {{table: t0}}, relations: [{relations}]}}");
        project.write("p.yaml", format!("{{pipeline: p, steps: [{step}]}}"));
        let page = console.get(&format!("/batches/{}", project.json(0, &["run", "p.yaml"])["batches"][0]["batch_id"]));
        let corners: Vec<[f64; 2]> =
            node.captures_iter(&page.body).map(|at| [1, 2].map(|n| at[n].parse().unwrap())).collect();
        assert_eq!(corners.len(), TABLES + 1);
        for (at, [x, y]) in corners.iter().enumerate() {
            assert!(corners[..at].iter().all(|[left, top]| left != x || (top - y).abs() > 48.0), "{corners:?}");
        }
    }
}
