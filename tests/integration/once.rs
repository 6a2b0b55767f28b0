//! A delivery is loaded once, and the published folders hold exactly the current rows.

use crate::project::Project;

const MODEL: &str = "entity: t\nattributes:\n  - {name: id, type: integer}\n";

#[test]
fn append_loads_each_record_once() {
    let project = Project::with(&[("m.yaml", MODEL), ("in/a.csv", "id\n1\nx\n")]);
    let load = |options: &[&str]| project.load(&[&["m.yaml", "in/*.csv"], options].concat());
    load(&[]);
    project.write("in/a.csv", "id\n1\nx\n");
    project.write("in/copy.csv", "id\n1\nx\n");
    let batch = load(&[]);
    assert!(batch["status"] == "skipped" && batch["notes"][0].as_str().unwrap().contains("duplicate"), "{batch}");
    std::fs::remove_file(project.path("in/copy.csv")).unwrap();

    project.write("in/a.csv", "id\n1\nx\n2\n3");
    assert_eq!(load(&[])["rows"]["read"], 2);
    assert_eq!(project.published("data/t", "id _delivery_id _row"), ["1|1|1", "2|2|3", "3|2|4"]);
    // The last record turns out to have been cut short.
    project.write("in/a.csv", "id\n1\nx\n2\n34\n");
    load(&[]);
    assert_eq!(project.published("data/t", "id"), ["1", "2", "34"]);
    load(&["--reload"]);
    assert_eq!(project.published("data/t", "id _batch_id"), ["1|4", "2|4", "34|4"]);
    assert_eq!(project.published("quarantine/t", "id _batch_id"), ["x|4"]);
}

#[test]
fn replace_follows_the_set_of_files() {
    let project = Project::with(&[("m.yaml", MODEL), ("in/a.csv", "id\n1\nx\n"), ("in/b.csv", "id\n2\n")]);
    let load = || project.load(&["m.yaml", "in", "--fill", "replace"])["status"].take();
    assert_eq!([load(), load()], ["succeeded", "skipped"]);
    std::fs::remove_file(project.path("in/a.csv")).unwrap();
    load();
    assert_eq!(project.published("data/t", "id"), ["2"]);
    assert!(project.published("quarantine/t", "id").is_empty());
}

#[test]
fn a_compatible_change_reaches_every_published_file_and_the_old_model_is_archived() {
    let project = Project::with(&[("m.yaml", MODEL), ("a.csv", "id\n1\nx\n"), ("b.csv", "id,name\n2.5,b\n")]);
    project.load(&["m.yaml", "a.csv"]);
    project.write("m.yaml", MODEL.replace("integer", "numeric") + "  - {name: name, type: character}\n");
    assert!(project.load(&["m.yaml", "a.csv"])["notes"][0].as_str().unwrap().contains("model has changed"));
    project.load(&["m.yaml", "b.csv"]);
    assert_eq!(project.published("data/t", "id name"), ["1.0|null", "2.5|b"]);
    assert_eq!(project.published("quarantine/t", "id name"), ["x|null"]);
    let read = |name: &str| std::fs::read_to_string(project.path("lake/meta").join(name)).unwrap();
    assert!(read("archive/t/1.json").contains("integer") && read("track/1/t.json").contains("integer"));
    assert!(read("current/t.json").contains("numeric") && read("track/2/t.json").contains("numeric"));

    project.write("c.csv", "id,name\n3,c\n");
    assert_eq!(project.load(&["t", "c.csv"])["rows"]["inserted"], 1);
}
