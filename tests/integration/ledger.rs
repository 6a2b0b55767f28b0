//! The ledger's tables, `batch`, `lineage` and `verify`, and writers that meet or are stopped.

use std::process::Stdio;

use serde_json::json;

use crate::project::{Project, files_under};

const MODEL: &str = "{entity: t, attributes: [{name: id, type: integer}]}";

fn retail() -> Project {
    let project = Project::new();
    project.call(&["init", "."]);
    project.json(0, &["run", "pipelines/retail.yaml"]);
    project
}

#[test]
fn the_ledger_has_every_batch_and_the_pipeline_as_written() {
    let pipeline =
        "{pipeline: p, steps: [{load: m.yaml, from: '${inbox}/*.csv', batch: per_file, expect: {rows: {min: 1}}}]}";
    let project = Project::with(&[
        ("m.yaml", MODEL),
        ("p.yaml", pipeline),
        ("in/1.csv", "id,x\n1,a\nb,a\n"),
        ("in/2.csv", "id\n"),
    ]);
    assert!(project.sql("SELECT * FROM ledger.batches").is_empty());
    project.json(1, &["run", "p.yaml", "--var", "inbox=in"]);
    assert_eq!(
        project.sql("SELECT batch_id, kind, status, read, quarantined, inserted, model_version, error IS NULL FROM ledger.batches"),
        ["1|load|succeeded|2|1|1|1|true", "2|load|failed|0|0|0|null|false"]
    );
    assert_eq!(
        project.sql("SELECT delivery_id, status, right(path, 8), records, extra_columns FROM ledger.deliveries"),
        [r#"1|succeeded|in/1.csv|2|["x"]"#, "2|failed|in/2.csv|0|[]"]
    );
    assert_eq!(project.sql("SELECT step, locations, deliveries FROM ledger.sources"), [r#"t|["${inbox}/*.csv"]|1"#]);
    assert_eq!(
        project.sql("SELECT pipeline, step, status, batches, definition LIKE '%${inbox}%' FROM ledger.processes"),
        ["p|t|failed|2|true"]
    );
    assert_eq!(
        project.sql("SELECT batch_id, kind, name, passed, rows FROM ledger.checks"),
        ["1|expect|expect.rows|true|2", "1|quarantine|FIELD_FORMAT_ERROR|false|1", "2|expect|expect.rows|false|0"]
    );

    let failed = project.json(0, &["batch", "list", "--status", "failed", "--process", "p"]);
    assert_eq!((failed.as_array().unwrap().len(), &failed[0]["batch_id"]), (1, &json!(2)));
    assert!(project.call(&["batch", "list"]).stdout.contains("1 inserted"));
    assert_eq!(project.json(0, &["batch", "show", "1"])["deliveries"][0]["records"], 2);
    assert!(project.call(&["batch", "show", "2"]).stdout.contains("asks for at least 1"));
    project.refused(2, &["batch", "show", "3"], &["no batch 3"]);
}

#[test]
fn lineage_leads_back_to_the_record_in_its_file() {
    let project = retail();
    let id = project.sql("SELECT max(order_id) FROM orders").remove(0);
    let literal = if id.parse::<i64>().is_ok() { id.clone() } else { format!("'{id}'") };
    let traced = project.json(0, &["lineage", "orders", "--where", &format!("order_id = {literal}")]);
    let row = &traced["rows"][0];
    let file = std::fs::read_to_string(row["file"].as_str().unwrap()).unwrap();
    assert!(file.lines().nth(row["record"].as_u64().unwrap() as usize).unwrap().contains(&id));
    assert_eq!((&row["model_version"], &traced["batches"][0]["input_batches"]), (&json!(1), &json!([2, 3])));

    let merged =
        project.sql("SELECT _golden_id FROM links.customer GROUP BY 1 HAVING count(*) = 2 ORDER BY 1").remove(0);
    let golden = project.call(&["lineage", "customer", "--where", &format!("_golden_id = {merged}")]).stdout;
    assert!(golden.contains("customers_crm.csv") && golden.contains("customers_webshop.csv"), "{golden}");
    assert_eq!(project.json(0, &["lineage", "quarantine.orders", "--limit", "1"])["is_truncated"], true);
    project.refused(2, &["lineage", "order"], &["orders"]);
    project.refused(2, &["lineage", "orders", "--where", "true) OR (true"], &["syntax"]);
}

#[test]
fn verify_repairs_what_it_can_and_reports_the_rest() {
    let project = retail();
    let findings = |status, kind: &str, arguments: &[&str]| {
        project.json(status, &[&["verify"], arguments].concat())[kind].as_array().unwrap().len()
    };
    assert_eq!(findings(0, "repaired", &[]), 0);

    let orders = project.published("data/orders", "order_id");
    let first = |folder: &str| files_under(&project.path(folder)).remove(0);
    let region = first("lake/data/regions");
    [first("lake/data/orders"), region.clone()].iter().for_each(|file| std::fs::remove_file(file).unwrap());
    std::fs::write(&region, "not the rows").unwrap();
    project.write("lake/data/stores/mine.txt", "keep me");
    project.write("lake/meta/current/orders.json", "{}");
    assert_eq!(findings(1, "problems", &["--dry-run"]), 4);
    assert_eq!(findings(0, "repaired", &[]), 4);
    assert_eq!(findings(0, "repaired", &[]), 0);
    assert_eq!(project.published("data/orders", "order_id"), orders);
    assert!(files_under(&project.path("lake/_store")).iter().any(|file| file.ends_with("mine.txt")));

    let stored = first("lake/_store/files/1");
    let mut bytes = std::fs::read(&stored).unwrap();
    bytes[10] ^= 1;
    std::fs::remove_file(&stored).unwrap();
    std::fs::write(&stored, bytes).unwrap();
    assert_eq!(project.json(1, &["verify"])["problems"][0]["problem"], "its bytes have changed");

    std::fs::remove_file(&files_under(&project.path("lake/_store/log"))[3]).unwrap();
    assert!(project.call(&["verify"]).stdout.contains("this entry of the log is missing"));
    assert_eq!(project.published("data/orders", "order_id"), orders);
    project.refused(2, &["verify", "--lake", "elsewhere"], &["holds no lake"]);
}

#[test]
fn any_command_finishes_an_interrupted_publish() {
    let project = retail();
    let orders = project.published("data/orders", "order_id");
    for command in [&["batch", "list"][..], &["model", "list"], &["sql", "SELECT 1"]] {
        std::fs::remove_dir_all(project.path("lake/data")).unwrap();
        std::fs::remove_file(project.path("lake/_store/published")).unwrap();
        project.json(0, command);
        assert_eq!(project.published("data/orders", "order_id"), orders);
    }
}

#[test]
fn racing_writers_lose_nothing_and_load_nothing_twice() {
    let project = Project::with(&[("m.yaml", MODEL), ("shared.csv", "id\n0\n")]);
    let start = |writer: i32| {
        project.write(&format!("{writer}.csv"), format!("id\n{writer}\n"));
        project
            .command(&["load", "m.yaml", "shared.csv", &format!("{writer}.csv")])
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut writer in Vec::from_iter((1..=6).map(start)) {
        assert!(writer.wait().unwrap().success());
    }
    assert_eq!(project.published("data/t", "id"), ["0", "1", "2", "3", "4", "5", "6"]);
    project.json(0, &["verify", "--dry-run"]);
}

#[test]
fn a_signal_ends_the_batch_and_keeps_the_earlier_ones() {
    use rustix::process::{Pid, Signal, kill_process};
    let endless = "SELECT count(*) AS n FROM t a, t b, t c, t d WHERE a.id + b.id + c.id + d.id < 0";
    let pipeline =
        format!("{{pipeline: p, steps: [{{load: m.yaml, from: t.csv}}, {{aggregate: a, query: '{endless}'}}]}}");
    let rows: String = (0..1000).map(|id| format!("{id}\n")).collect();
    for (signal, status) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let project = Project::with(&[("m.yaml", MODEL), ("p.yaml", &pipeline), ("t.csv", &format!("id\n{rows}"))]);
        let mut run = project.command(&["run", "p.yaml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !project.path(&format!("lake/_store/log/{:020}.json", 3)).exists() && run.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        kill_process(Pid::from_child(&run), signal).unwrap();
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(20);
        while run.try_wait().unwrap().is_none() && std::time::Instant::now() < deadline {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        run.kill().unwrap();
        assert_eq!(run.wait().unwrap().code(), status);
        assert_eq!(project.path("lake/data/t").exists(), status.is_some());
        assert_eq!(project.sql("SELECT status FROM ledger.batches"), ["succeeded", "interrupted"]);
        assert_eq!(project.published("data/t", "id").len(), 1000);
        project.json(0, &["verify"]);
    }
}

#[test]
fn a_vacuum_spares_what_a_running_batch_has_written() {
    let endless = "SELECT count(*) AS n FROM t a, t b, t c, t d WHERE a.id + b.id + c.id + d.id < 0";
    let pipeline = format!("{{pipeline: p, steps: [{{aggregate: a, query: '{endless}'}}]}}");
    let rows: String = (0..1000).map(|id| format!("{id}\n")).collect();
    let project = Project::with(&[("m.yaml", MODEL), ("p.yaml", &pipeline), ("t.csv", &format!("id\n{rows}"))]);
    project.load(&["m.yaml", "t.csv"]);
    let mut run = project.command(&["run", "p.yaml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !project.path(&format!("lake/_store/log/{:020}.json", 3)).exists() && run.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    project.write("lake/_store/files/2/half-written.parquet", "");
    let while_running = project.json(0, &["vacuum"]);
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!((&while_running["files"], &project.json(0, &["vacuum"])["files"]), (&json!(0), &json!(1)));
    assert!(!project.path("lake/_store/files/2").exists());
}

#[test]
fn a_signature_in_a_url_is_sent_to_its_store_and_shown_nowhere() {
    use std::io::{BufRead, BufReader, Write};
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    let (sender, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let _ = sender.send(lines.take_while(|line| !line.is_empty()).collect::<String>());
            let body = "<Error><Code>Denied</Code><Message>No</Message><Detail>sig=hushhush</Detail></Error>";
            let _ =
                write!(client, "HTTP/1.1 403 No\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    let project = Project::with(&[("m.yaml", MODEL)]);
    for arguments in [
        ["load", "m.yaml", "az://box/in/*.csv?sv=1&sig=hushhush"],
        ["verify", "--lake", "az://box/lake?sv=1&sig=hushhush"],
    ] {
        let mut command = project.command(&[&arguments[..], &["--json"]].concat());
        command.env_clear().env("AZURE_STORAGE_ACCOUNT_NAME", "me").env("AZURE_STORAGE_SAS_KEY", "sig=other");
        let output = command.env("AZURE_STORAGE_ENDPOINT", &endpoint).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("az://box/") && said.contains("Denied") && !said.contains("hush"), "{said}");
        assert!(requests.try_iter().last().unwrap().contains("sig=hushhush"));
    }
}
