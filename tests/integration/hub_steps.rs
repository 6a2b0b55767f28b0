//! A hub's data quality steps, through the real binary, with a service on the loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::hub::Hub;

fn hub_with(steps: &str) -> Hub {
    Hub::of(&format!(
        "
entity: person
attributes:
  - {{name: id, type: character}}
  - {{name: name, type: character}}
  - {{name: born, type: date}}
  - {{name: street, type: character, length: 20}}
  - {{name: postcode, type: character, pattern: '[0-9]+'}}
  - {{name: city, type: character}}
  - {{name: loud, type: character, derive: upper(city)}}
  - name: homes
    type: collection
    key: kind
    attributes: [{{name: kind, type: character}}, {{name: postcode, type: character}}, {{name: city, type: character}}]
hub:
  id: id
  sources: {{crm: {{}}, web: {{}}}}
  match: [{{exact: name}}]
  steps: [{steps}]
"
    ))
}

/// A service that notes each request's objects.
struct Service {
    url: String,
    requests: Arc<Mutex<Vec<Vec<Value>>>>,
}

impl Service {
    /// `answer` is given the number of the request and its objects. It returns a status and a body.
    fn new(answer: impl Fn(usize, &[Value]) -> (u16, Value) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service =
            Self { url: format!("http://{}/check", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = service.requests.clone();
        let serve = Arc::new(move |mut stream: TcpStream| {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> =
                reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let objects: Vec<Value> = serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap();
            let number = {
                let mut requests = requests.lock().unwrap();
                requests.push(objects.clone());
                requests.len()
            };
            let (status, body) = answer(number, &objects);
            let body = body.to_string();
            let _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(stream));
            }
        });
        service
    }

    /// Puts streets in upper case, and rejects those that are nowhere.
    fn verifying() -> Self {
        Self::new(|_, objects| (200, objects.iter().map(verify).collect()))
    }

    fn take_objects(&self) -> Vec<Value> {
        std::mem::take(&mut *self.requests.lock().unwrap()).concat()
    }
}

fn verify(object: &Value) -> Value {
    match object["street"].as_str() {
        Some("nowhere") => json!({"_error": "no such street"}),
        street => {
            json!({"street": street.map(str::to_uppercase), "city": object["postcode"].as_str().map(|code| format!("c{code}"))})
        }
    }
}

#[test]
fn a_rule_step_quarantines_before_matching_and_may_be_skipped() {
    let mut hub = hub_with("{name: adult, rule: \"born < DATE '2010-01-01'\"}");
    let words = ["step `adult`", "born < DATE '2010-01-01'", "born is 2015-05-05"];
    // It has no name, so matching would have refused it too.
    hub.refuses("crm", "id,born\nc1,2015-05-05\n", "ENRICH_ERROR", &words);
    assert_eq!(hub.open("_category"), ["Data Quality Error"]);
    hub.is_cured_by("crm", "id,name,born\nc1,Ada,1985-05-05\n");
    assert_eq!(hub.send("crm", "id,name,born\nc2,Bob,\n")["created"], 1, "only false fails");

    hub.refuses("crm", "id,name,born\nc3,Cy,2015-05-05\n", "ENRICH_ERROR", &[]);
    let resubmit = ["quarantine", "resubmit", "person", "--where", "true", "--skip-step"];
    hub.project.refused(2, &[&resubmit[..], &["adlt"]].concat(), &["did you mean `adult`"]);
    hub.project.json(0, &[&resubmit[..], &["adult"]].concat());
    assert_eq!(hub.golden("name"), ["Ada", "Bob", "Cy"]);
}

#[test]
fn a_rule_reads_empty_text_as_empty_and_an_omitted_value_from_the_golden_record() {
    let mut hub = hub_with("{name: placed, when: \"name <> 'Nomad'\", rule: \"city <> ''\"}");
    hub.refuses("crm", "id,name\nc1,Ada\n", "ENRICH_ERROR", &["city is null"]);
    hub.is_cured_by("crm", "id,name,city\nc1,Ada,Leeds\n");
    assert_eq!(hub.send("crm", "id,street\nc1,High St\n")["updated"], 1);
    assert_eq!(hub.send("crm", "id,name\nc2,Nomad\n")["created"], 1);
    // Each entity meets the record as those before it have left it.
    let feed = [
        json!({"id": "c3", "name": "Cy", "city": "York"}),
        json!({"id": "c3", "street": "a"}),
        json!({"id": "c3", "name": "Nomad", "city": null}),
        json!({"id": "c3", "street": "b"}),
        json!({"id": "c3", "name": "Cy"}),
    ];
    let rows = hub.send("crm", &feed.map(|entity| format!("{entity}\n")).concat());
    assert_eq!((&rows["updated"], hub.open("_row _cause")), (&json!(3), vec!["5|ENRICH_ERROR".to_owned()]));
}

#[test]
fn a_lookup_sets_values_that_later_steps_and_derivations_see() {
    let mut hub = hub_with(
        "{name: town, lookup: {entity: places, keys: {postcode: code}, set: {city: town}}},
         {name: home, lookup: {entity: places, keys: {homes.postcode: code}, set: {homes.city: town}}},
         {name: banned, rule: \"loud <> 'HULL'\"}",
    );
    hub.project.write("people.csv", "id,name,postcode\nc1,Ada,1\nc2,Bob,\nc3,Cy,2\n");
    hub.project.refused(
        1,
        &["load", "person.yaml", "people.csv", "--source", "crm"],
        &["no table `places`", "person.yaml:"],
    );
    hub.project.write(
        "places.yaml",
        "entity: places\nkey: code\nattributes: [{name: code, type: integer}, {name: town, type: character}]",
    );
    hub.project.write("places.csv", "code,town\n1,Leeds\n2,Hull\n");
    let steps = "steps: [{load: person.yaml, source: crm, from: people.csv}, {load: places.yaml, from: places.csv}]";
    hub.project.write("all.yaml", format!("pipeline: all\n{steps}"));
    hub.project.json(0, &["run", "all.yaml"]);
    assert_eq!(hub.golden("name city loud"), ["Ada|Leeds|LEEDS", "Bob|null|null"]);
    assert_eq!(hub.open("id city _cause"), ["c3|null|ENRICH_ERROR"], "an entry has its entity as it arrived");
    hub.is_cured_by("crm", "id,name,postcode\nc3,Cy,1\n");
    hub.refuses("crm", "id,postcode\nc1,9\n", "ENRICH_ERROR", &["no row of `places` for postcode '9'"]);
    hub.is_cured_by("crm", "id,postcode\nc1,1\n");

    // Each item is looked up, but for one that is being deleted.
    hub.send("crm", r#"{"id":"c1","homes":[{"kind":"main","postcode":"1"},{"kind":"old"}]}"#);
    hub.send("crm", r#"{"id":"c1","homes":[{"_op":"DELETE","kind":"old","postcode":"9"},{"_op":"UPSERT","kind":"sea","postcode":"2"}]}"#);
    assert_eq!(
        hub.golden("name homes")[0],
        "Ada|[{kind: main, postcode: 1, city: Leeds}, {kind: sea, postcode: 2, city: Hull}]"
    );
    hub.refuses(
        "crm",
        r#"{"id":"c1","homes":[{"kind":"a"},{"kind":"b","postcode":"9"}]}"#,
        "ENRICH_ERROR",
        &["item 2 of homes"],
    );
}

#[test]
fn a_service_is_asked_only_what_is_due_and_its_answers_are_validated() {
    let service = Service::verifying();
    let http = format!("{{url: '{}', inputs: [street, postcode], outputs: [street, city]}}", service.url);
    let mut hub = hub_with(&format!("{{name: verify, on_change: [street, postcode], http: {http}}}"));
    hub.send("crm", "id,name,street,postcode\nc1,Ada,high st,1\nc2,Bob,high st,1\nc3,Cy,,\n");
    assert_eq!(hub.golden("name street city"), ["Ada|HIGH ST|c1", "Bob|HIGH ST|c1", "Cy|null|null"]);
    assert_eq!(service.take_objects(), [json!({"street": "high st", "postcode": "1"})]);

    hub.send("crm", "id,born\nc1,1985-01-01\n");
    hub.send("crm", "id,street,postcode\nc1,HIGH ST,1\n");
    assert!(service.take_objects().is_empty(), "nothing that it reads has changed");
    hub.send("web", "id,name\nw1,Ada\n");
    hub.send("web", "id,postcode\nw1,2\n");
    assert_eq!(service.take_objects(), [json!({"street": "HIGH ST", "postcode": "2"})]);
    assert_eq!(hub.links("id street city")[3], "w1|null|c2", "a golden input does not become the source's own");

    hub.refuses("crm", "id,street\nc2,nowhere\n", "ENRICH_ERROR", &["step `verify` rejects it: no such street"]);
    hub.is_cured_by("crm", "id,street\nc2,low st\n");
    hub.refuses("crm", "id,street\nc2,ßßßßßßßßßßß\n", "FIELD_FORMAT_ERROR", &["SSSS", "longer than 20"]);
}

#[test]
fn requests_are_batched_and_concurrent_within_their_limits() {
    let (now, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let peak = most.clone();
    let service = Service::new(move |_, objects| {
        peak.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(300));
        now.fetch_sub(1, SeqCst);
        (200, objects.iter().map(verify).collect())
    });
    let hub = hub_with(
        "{name: verify, http: {url: '${URL}', inputs: street, outputs: street, batch_size: 10, concurrency: 3}}",
    );
    let rows: String = (0..55).map(|n| format!("c{n},p{n},s{n}\n")).collect();
    hub.project.write("people.csv", format!("id,name,street\n{rows}"));
    hub.project.write("all.yaml", "pipeline: all\nsteps: [{load: person.yaml, source: crm, from: people.csv}]");
    hub.project.refused(1, &["run", "all.yaml"], &["`URL` has no value"]);
    hub.project.json(0, &["run", "all.yaml", "--var", &format!("URL={}", service.url)]);
    assert_eq!((service.requests.lock().unwrap().len(), most.load(SeqCst)), (6, 3));
    assert_eq!(hub.project.sql("SELECT count(*) FROM golden.person WHERE street = 'S' || substr(name, 2)"), ["55"]);
    assert!(!hub.project.call(&["model", "show", "person"]).stdout.contains("127.0.0.1"));
}

#[test]
fn a_service_that_is_down_fails_the_batch_after_its_retries() {
    let load = |service: &Service, status: i32, words: &[&str]| {
        let hub = hub_with(&format!(
            "{{name: verify, timeout: 1, retries: 1, http: {{url: '{}', inputs: street}}}}",
            service.url
        ));
        hub.project.write("people.csv", "id,name,street\nc1,Ada,high st\n");
        hub.project.refused(status, &["load", "person.yaml", "people.csv", "--source", "crm"], words);
        assert_eq!(hub.project.path("lake/quarantine/person").exists(), status == 0);
        service.requests.lock().unwrap().len()
    };
    assert_eq!(load(&Service::new(|number, _| (if number == 1 { 503 } else { 200 }, json!([{}]))), 0, &[]), 2);
    assert_eq!(load(&Service::new(|_, _| (503, json!([]))), 1, &["`verify` failed 2 times", "503"]), 2);
    assert_eq!(load(&Service::new(|_, _| (401, json!([]))), 1, &["401"]), 1);
    assert_eq!(load(&Service::new(|_, _| (200, json!([{}, {}]))), 1, &["2 answers to 1 questions"]), 1);
    assert_eq!(load(&Service::new(|_, _| (200, json!({}))), 1, &["not a JSON array"]), 1);
    let slow = Service::new(|_, _| {
        std::thread::sleep(Duration::from_secs(5));
        (200, json!([{}]))
    });
    assert_eq!(load(&slow, 1, &["no answer within 1 s"]), 2);
}

#[test]
fn a_command_is_sent_whole_entities_and_can_put_them_right() {
    let mut hub = hub_with("{name: clean, command: [sh, clean.sh]}");
    let script = r#"tee seen.jsonl | sed -e 's/"postcode":"LS/"postcode":"/' -e '/"name":"Bad"/s/.*/{"_error":"bad"}/' -e 's/"name":"Old"/"name":"Old","born":"1900-01-01"/' -e 's/"leeds"/"Leeds"/'"#;
    hub.project.write("clean.sh", script);
    hub.send("crm", r#"{"id":"c1","name":"Ada","postcode":"LS1","street":null,"homes":[{"_op":"UPSERT","kind":"a","city":"leeds"}]}"#);
    let seen: Value = serde_json::from_slice(&std::fs::read(hub.project.path("seen.jsonl")).unwrap()).unwrap();
    let homes = json!([{"kind": "a", "city": "leeds", "_op": "UPSERT"}]);
    assert_eq!(
        seen,
        json!({"id": "c1", "name": "Ada", "street": null, "postcode": "LS1", "homes": homes, "_source": "crm"})
    );
    hub.send("crm", "id,name\nc2,Old\n");
    assert_eq!(
        hub.golden("name postcode born homes"),
        ["Ada|1|null|[{kind: a, postcode: , city: Leeds}]", "Old|null|1900-01-01|null"]
    );
    hub.refuses("crm", "id,name\nc3,Bad\n", "ENRICH_ERROR", &["step `clean` rejects it: bad"]);

    // A steward's batch reads the model from the lake, and runs the command where its file was.
    let mut elsewhere = hub.project.command(&[
        "quarantine",
        "resubmit",
        "person",
        "--where",
        "true",
        "--set",
        "name=Cy",
        "--lake",
        ".",
    ]);
    assert!(elsewhere.current_dir(hub.project.path("lake")).output().unwrap().status.success());
    hub.refuses("crm", "id,born\nc1,never\n", "FIELD_FORMAT_ERROR", &["'never'"]);
}

#[test]
fn a_command_that_fails_fails_the_batch() {
    for (command, words) in [
        ("[sh, -c, 'echo out of order >&2; exit 3']", "out of order"),
        ("[sh, -c, 'echo text']", "not a JSON object"),
        ("[sleep, '20']", "no answer within 1 s"),
        ("[./absent]", "cannot be started"),
    ] {
        let hub = hub_with(&format!("{{name: clean, timeout: 1, retries: 0, command: {command}}}"));
        hub.project.write("people.csv", "id,name\nc1,Ada\n");
        hub.project.refused(1, &["load", "person.yaml", "people.csv", "--source", "crm"], &["`clean` failed", words]);
    }
}

#[test]
fn mistakes_in_steps_are_explained() {
    for (steps, words) in [
        ("{name: a}", "exactly one of `rule`"),
        ("{name: a, rule: 'true'}, {name: a, rule: 'true'}", "two steps are named `a`"),
        ("{name: a, rule: citty = ''}", "did you mean `city`"),
        ("{name: a, rule: 'true', on_change: stret}", "did you mean `street`"),
        ("{name: a, http: {url: u, inputs: name, outputs: id}}", "a step cannot set it"),
        ("{name: a, http: {url: u, inputs: [name, homes.city]}}", "and not both"),
        ("{name: a, lookup: {entity: person, keys: {name: name}}}", "cannot look itself up"),
    ] {
        hub_with(steps).project.refused(2, &["model", "check", "person.yaml"], &[words, "person.yaml:"]);
    }
}

#[test]
fn a_lookup_table_must_fit_memory() {
    let mut hub = hub_with("{name: place, lookup: {entity: places, keys: {postcode: code}, set: {city: text}}}");
    hub.project.write(
        "places.yaml",
        "entity: places\nattributes: [{name: code, type: character}, {name: text, type: character}]",
    );
    let rows = (0..3000).map(|code| format!("{code},{code:08000}\n"));
    hub.project.write("places.csv", format!("code,text\n9999,B\n{}", rows.collect::<String>()));
    hub.project.load(&["places.yaml", "places.csv"]);
    hub.project.write("crm.csv", "id,name,postcode\nc1,Ann,9999\n");
    let load = ["load", "person.yaml", "crm.csv", "--source", "crm", "--memory", "64M"];
    hub.project.refused(1, &load, &["too large to look up", "raise `--memory`"]);
    hub.send("crm", "id,name,postcode\nc1,Ann,9999\n");
    assert_eq!(hub.golden("city"), ["B"]);
}
