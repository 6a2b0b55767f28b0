//! `init`: the sample project, which is embedded in the binary.

use std::path::Path;

use include_dir::{Dir, include_dir};

use super::arguments::Global;
use super::terminal::{plain, shell_word};
use super::{Ending, print, print_json};
use crate::{Error, Problem, Result};

static SAMPLE: [(&str, Dir<'_>); 3] = [
    ("pipelines", include_dir!("$CARGO_MANIFEST_DIR/pipelines")),
    ("meta-models", include_dir!("$CARGO_MANIFEST_DIR/meta-models")),
    ("testdata", include_dir!("$CARGO_MANIFEST_DIR/testdata")),
];

pub(super) fn init(global: &Global, folder: &Path) -> Result<Ending> {
    let files = SAMPLE
        .iter()
        .flat_map(|(name, part)| part.files().map(move |file| (folder.join(name).join(file.path()), file.contents())));
    let files: Vec<_> = files.collect();
    if let Some((path, _)) =
        files.iter().find(|(path, contents)| path.exists() && std::fs::read(path).ok().as_deref() != Some(contents))
    {
        return Err(Problem::new(format!("{} exists, and would be overwritten", path.display()))
            .hint("give `init` a new folder")
            .invalid());
    }
    for (path, contents) in &files {
        let written =
            std::fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| std::fs::write(path, contents));
        written.map_err(|error| Error::io(format!("write {}", path.display()), error))?;
    }
    let (names, folder): (Vec<_>, _) =
        (files.iter().map(|(path, _)| path.to_string_lossy()).collect(), folder.to_string_lossy());
    if global.json {
        print_json(&serde_json::json!({"status": "succeeded", "files": names}))?;
    } else {
        let enter = if folder == "." { String::new() } else { format!("  cd {}\n", shell_word(&folder)) };
        print(&format!(
            "Wrote {} files to `{}`\n\nNext\n{enter}  sluicebox run pipelines/retail.yaml\n",
            names.len(),
            plain(&folder)
        ))?;
    }
    Ok(Ending::Done)
}
