//! What stewards do to a hub, through the real binary.

mod approvals;
mod collections;
mod edits;
mod entries;
mod golden;
mod reloads;
mod staging;

use serde_json::Value;

use crate::hub::{Hub, PERSON};

const KEY: &str = "0f1e2d3c4b5a69788796a5b4c3d2e1f00112233445566778899aabbccddeeff";
const NONE: [&str; 0] = [];

impl Hub {
    /// A hub in which the CRM knows Ada and Bob, and billing has this `approval`.
    fn with_approval(approval: &str) -> Self {
        let mut hub = Self::of(&PERSON.replace("billing: {", &format!("billing: {{approval: {approval}, ")));
        hub.send(
            "crm",
            "id,name,born,email\nc1,Ada King,1985-12-10,ada@example.com\nc2,Bob,1970-01-02,bob@example.com\n",
        );
        hub
    }

    /// Runs a command, such as `golden merge 1 2`, on the hub. It must succeed.
    #[track_caller]
    fn does(&self, command: &str, more: &[&str]) -> Value {
        self.project.json(0, &arguments(command, more))
    }

    /// What a command prints for a person.
    #[track_caller]
    fn says(&self, command: &str, words: &[&str]) {
        let output = self.project.call(&arguments(command, &[]));
        assert_eq!(output.status, 0, "{}", output.stderr);
        words.iter().for_each(|word| assert!(output.stdout.contains(word), "no {word:?} in:\n{}", output.stdout));
    }

    #[track_caller]
    fn will_not(&self, status: i32, command: &str, words: &[&str]) {
        let before = (self.golden("_golden_id _batch_id"), self.open("_quarantine_id _batch_id"));
        self.project.refused(status, &arguments(command, &[]), words);
        assert_eq!((self.golden("_golden_id _batch_id"), self.open("_quarantine_id _batch_id")), before);
    }

    /// The id of the only open entry.
    #[track_caller]
    fn entry(&self) -> String {
        let [id] = self.open("_quarantine_id").try_into().unwrap();
        id
    }

    fn resolutions(&self) -> Vec<String> {
        self.project.sql("SELECT id, _resolution FROM resolved.person ORDER BY _resolved_batch_id, _quarantine_id")
    }
}

fn arguments<'a>(command: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    let words: Vec<_> = command.split(' ').collect();
    [&words[..2], &["person"], &words[2..], more].concat()
}
