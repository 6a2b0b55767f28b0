//! The `command` step.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::DataType;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::exchange::{MAX_ANSWER_BYTES, Outage, Patience, check_replies};
use crate::error::Result;
use crate::hub::references::table;
use crate::hub::store::{HubStore, Table};
use crate::lake::Area;
use crate::model::{Origin, QualityStep};
use crate::storage::wait_remote;

/// The program is started for this many entities at most. It may read them all before it writes any.
const ENTITIES: usize = 4096;
/// How much of the end of its standard error is kept.
const COMPLAINT_BYTES: usize = 2000;

pub(super) struct Command {
    program: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
    hides_values: bool,
    patience: Patience,
}

impl Command {
    pub(super) fn new(step: &QualityStep, origin: &Origin, store: &HubStore) -> Result<Self> {
        let expand = |word: &String| origin.expand(word).map_err(|problem| origin.invalid("command", problem));
        let mut arguments = step.command.iter().map(expand).collect::<Result<Vec<_>>>()?;
        let folder = remembered_folder(store)?.filter(|folder| folder.is_dir()).unwrap_or_else(|| ".".into());
        let program = arguments.remove(0);
        let program = if program.contains('/') { folder.join(program) } else { program.into() };
        Ok(Self { program, arguments, folder, hides_values: store.plan().hides_values, patience: Patience::of(step) })
    }

    pub(super) fn ask(&self, questions: &[String]) -> Result<Vec<String>> {
        let replies = questions
            .chunks(ENTITIES)
            .map(|questions| wait_remote(self.patience.persist(async || self.run(questions).await)));
        Ok(replies.collect::<Result<Vec<_>>>()?.concat())
    }

    async fn run(&self, questions: &[String]) -> Result<Vec<String>, Outage> {
        let mut command = tokio::process::Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.folder).kill_on_drop(true);
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started
            .map_err(|error| Outage::lasting(format!("{} cannot be started: {error}", self.program.display())))?;
        let (Some(mut input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Outage::lasting("its input and output cannot be opened"));
        };
        let write = async move {
            // A program that stops reading shows it by its status, or by its answers.
            let _ = input.write_all((questions.join("\n") + "\n").as_bytes()).await;
            Ok(())
        };
        let finish = async {
            let output = self.read(output).await?;
            let ended = tokio::time::timeout(self.patience.timeout, child.wait())
                .await
                .map_err(|_| self.patience.timed_out())?;
            Ok((output, ended.map_err(|error| Outage::passing(error.to_string()))?))
        };
        let complain = async { Ok(last_words(errors).await) };
        let ((), (output, status), complaint) = tokio::try_join!(write, finish, complain)?;
        if !status.success() {
            let complaint =
                if self.hides_values || complaint.is_empty() { String::new() } else { format!(": {complaint}") };
            return Err(Outage::passing(format!("it ended with {status}{complaint}")));
        }
        let output = String::from_utf8(output).map_err(|_| Outage::lasting("its output is not UTF-8"))?;
        let replies: Vec<String> = output.lines().filter(|line| !line.trim().is_empty()).map(String::from).collect();
        check_replies(&replies, questions.len()).map(|()| replies)
    }

    /// All of its output, as long as it is never silent for too long.
    async fn read(&self, mut output: impl AsyncRead + Unpin) -> Result<Vec<u8>, Outage> {
        let mut bytes = Vec::with_capacity(1 << 16);
        while bytes.len() <= MAX_ANSWER_BYTES {
            let read = tokio::time::timeout(self.patience.timeout, output.read_buf(&mut bytes)).await;
            if read.map_err(|_| self.patience.timed_out())?.map_err(|error| Outage::passing(error.to_string()))? == 0 {
                return Ok(bytes);
            }
        }
        Err(Outage::lasting(format!("its output is longer than {} MB", MAX_ANSWER_BYTES >> 20)))
    }
}

/// The last line that a program writes to its standard error.
async fn last_words(mut errors: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::with_capacity(4 * COMPLAINT_BYTES);
    while errors.read_buf(&mut bytes).await.is_ok_and(|read| read > 0) {
        bytes.drain(..bytes.len().saturating_sub(COMPLAINT_BYTES));
    }
    String::from_utf8_lossy(&bytes).trim().lines().last().unwrap_or_default().into()
}

/// A table of one row: the folder of the model's file, for the batches that read the model from the lake.
fn folder_table(store: &HubStore) -> Table {
    table(Area::Private.table(format!("{}/folder", store.plan().model.entity)), [("path", DataType::Utf8View)])
}

fn remembered_folder(store: &HubStore) -> Result<Option<PathBuf>> {
    let table = folder_table(store);
    let rows = table.read(&store.staging, store.snapshot.files(&table.id))?;
    Ok(rows.column(0).as_string_view().iter().flatten().next().map(PathBuf::from))
}

/// Notes where the model's commands run, if it has any and was read from a file.
pub(in crate::hub) fn remember_folder(store: &mut HubStore) -> Result<()> {
    let (plan, table) = (store.plan(), folder_table(store));
    let has_commands = plan.hub.steps.iter().any(|step| !step.command.is_empty());
    let Some(folder) = has_commands.then(|| plan.model.origin.folder()).flatten() else { return Ok(()) };
    if remembered_folder(store)?.as_ref() == Some(&folder) {
        return Ok(());
    }
    let path: ArrayRef = Arc::new(StringViewArray::from_iter_values([folder.to_string_lossy()]));
    store.advance(table.replace(&store.staging, store.snapshot.files(&table.id), (&[path], None), &[])?)
}
