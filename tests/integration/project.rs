//! A scratch folder, and the real binary run in it as a user would.

use std::path::{Path, PathBuf};
use std::process::Command;

use arrow::util::display::array_value_to_string;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;

pub(crate) struct Project {
    folder: tempfile::TempDir,
    /// What commands find in `$SLUICEBOX_MASK_KEY`. Empty is none.
    pub mask_key: &'static str,
}

#[derive(Debug)]
pub(crate) struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub(crate) fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), mask_key: "" }
    }

    /// A project with these files.
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let project = Self::new();
        files.iter().for_each(|(name, content)| project.write(name, content));
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// The binary, set to run in the project's folder on its own lake.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sluicebox"));
        command.current_dir(self.path("")).env_remove("SLUICEBOX_LAKE").env("SLUICEBOX_BACKTRACE", "1").args(arguments);
        command.env("SLUICEBOX_MASK_KEY", self.mask_key);
        // tests/conformance/cluster.py runs these tests again on a cluster, whose executors have no key.
        let can_move = matches!(arguments, ["run" | "load" | "sql", ..] | ["batch", "rollback", ..])
            && !arguments.iter().any(|argument| ["--master", "--conf", "--properties-file"].contains(argument));
        if let Some(master) = std::env::var_os("SLUICEBOX_TEST_MASTER").filter(|_| can_move && self.mask_key.is_empty())
        {
            command.arg("--master").arg(master);
        }
        command
    }

    /// Runs a command. Whatever else it does, it must not panic.
    #[track_caller]
    pub(crate) fn call(&self, arguments: &[&str]) -> Output {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("internal error") && output.status.code().is_some(), "{arguments:?}: {stderr}");
        Output { status: output.status.code().unwrap(), stdout, stderr }
    }

    /// Runs a command with `--json`, and checks its exit status and that every batch's rows add up.
    #[track_caller]
    pub(crate) fn json(&self, status: i32, arguments: &[&str]) -> Value {
        let output = self.call(&[arguments, &["--json"]].concat());
        assert_eq!(output.status, status, "{arguments:?}: {}", output.stderr);
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        for rows in report["batches"].as_array().into_iter().flatten().filter_map(|batch| batch.get("rows")) {
            let [read, filtered, quarantined, accepted] =
                ["read", "filtered", "quarantined", "accepted"].map(|name| rows[name].as_u64().unwrap());
            assert_eq!(read, filtered + quarantined + accepted, "{rows}");
        }
        report
    }

    /// Runs `load`, which must succeed, and returns its batch.
    #[track_caller]
    pub(crate) fn load(&self, arguments: &[&str]) -> Value {
        self.json(0, &[&["load"], arguments].concat())["batches"][0].take()
    }

    /// Runs a command that must end with `status` and say each of `words` on standard error.
    #[track_caller]
    pub(crate) fn refused(&self, status: i32, arguments: &[&str], words: &[&str]) {
        let output = self.call(arguments);
        assert_eq!(output.status, status, "{arguments:?}: {}", output.stderr);
        words.iter().for_each(|word| assert!(output.stderr.contains(word), "no {word:?} in: {}", output.stderr));
    }

    /// A query's rows, each as its values with `|` between them.
    #[track_caller]
    pub(crate) fn sql(&self, query: &str) -> Vec<String> {
        let cell = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        let row = |row: &Value| row.as_object().unwrap().values().map(cell).collect::<Vec<_>>().join("|");
        self.json(0, &["sql", query]).as_array().unwrap().iter().map(row).collect()
    }

    /// Some columns of a published folder, as another tool would read them: sorted, with `|` between the values.
    #[track_caller]
    pub(crate) fn published(&self, table: &str, columns: &str) -> Vec<String> {
        let mut rows = Vec::new();
        for file in files_under(&self.path("lake").join(table)) {
            for batch in
                ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(file).unwrap()).unwrap().build().unwrap()
            {
                let batch = batch.unwrap();
                let cell = |name: &str, row| {
                    if batch[name].is_null(row) {
                        "null".into()
                    } else {
                        array_value_to_string(&batch[name], row).unwrap()
                    }
                };
                rows.extend(
                    (0..batch.num_rows())
                        .map(|row| columns.split(' ').map(|name| cell(name, row)).collect::<Vec<_>>().join("|")),
                );
            }
        }
        rows.sort();
        rows
    }
}

/// Every file under a folder, in order.
pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}
