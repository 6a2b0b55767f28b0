//! The files that a path, glob or folder stands for.

use std::path::{Component, Path, PathBuf};

use super::Found;
use crate::error::{Error, Problem, Result};
use crate::secret::without_logins;
use crate::storage::{Store, is_url};

pub(crate) const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The files that `pattern` names, relative to `folder`, in order of name. None is no error here.
///
/// A folder stands for the files under it. Hidden files, and markers such as `_SUCCESS`, count only when named.
pub(crate) fn find(folder: &Path, pattern: &str) -> Result<Vec<Found>> {
    let pattern = pattern.strip_prefix("file://").unwrap_or(pattern);
    if is_url(pattern) {
        let (bucket, pattern) = Store::bucket(pattern)?;
        return find_objects(&bucket, &pattern);
    }
    let path = folder.join(pattern);
    let mut files = Vec::new();
    if path.exists() {
        collect(path, &mut files)?;
    } else {
        // The part that exists is taken literally, so brackets in a folder's name are not a pattern.
        let literal = path.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(Path::new(""));
        let rest = path.strip_prefix(literal).unwrap_or(&path);
        let glob = Path::new(&glob::Pattern::escape(&literal.to_string_lossy())).join(rest);
        let matches = glob::glob(&glob.to_string_lossy()).map_err(|error| invalid(pattern, &error))?;
        let named_hidden = is_hidden(&path);
        for found in matches {
            let found = found
                .map_err(|error| Error::io(format!("list {}", error.path().display()), std::io::Error::from(error)))?;
            if named_hidden || !is_hidden(&found) {
                collect(found, &mut files)?;
            }
        }
    }
    files.sort();
    files.dedup();
    // Another run may have archived one since the listing.
    let look =
        |path: &PathBuf| Some(Found::file(path)).filter(|found| found.is_ok() || path.symlink_metadata().is_ok());
    files.iter().filter_map(look).collect()
}

/// What a command's argument matches. A pipeline waits for its files, but someone who names one expects it to be there.
pub(crate) fn find_some(pattern: &str) -> Result<Vec<Found>> {
    let found = Some(find(Path::new(""), pattern)?).filter(|found| !found.is_empty());
    found.ok_or_else(|| Problem::new(format!("no file matches {pattern}")).refused())
}

/// The same as [`find`] for the keys of a bucket, with one listing of the folder before the first wildcard.
fn find_objects(bucket: &Store, pattern: &str) -> Result<Vec<Found>> {
    let wildcard = pattern.find(WILDCARDS);
    if !pattern.is_empty()
        && !pattern.contains('*')
        && let Some(object) = bucket.head(pattern)?.filter(|object| object.size > 0)
    {
        return Ok(vec![Found::object(bucket, object)]);
    }
    let (folder, rest) = match wildcard.map(|wildcard| pattern[..wildcard].rfind('/')) {
        None => (pattern, "*"),
        Some(None) => ("", pattern),
        Some(Some(slash)) => (&pattern[..slash], &pattern[slash + 1..]),
    };
    let glob = glob::Pattern::new(rest).map_err(|error| invalid(pattern, &error))?;
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let is_match = |key: &str| {
        let mut folders = Path::new(key).ancestors().filter(|folder| folder.file_name().is_some());
        (is_hidden(Path::new(rest)) || !folders.clone().any(is_hidden))
            && folders.any(|folder| glob.matches_path_with(folder, options))
    };
    // Consoles make an empty object to stand for a folder.
    let objects = bucket.list_objects(folder)?.into_iter().filter(|(key, object)| object.size > 0 && is_match(key));
    Ok(objects.map(|(_, object)| Found::object(bucket, object)).collect())
}

/// A path or URL in the form that [`Found::path`] has, whether or not anything is there.
pub(crate) fn locate(folder: &Path, place: &str) -> String {
    let place = place.strip_prefix("file://").unwrap_or(place);
    if is_url(place) {
        return without_logins(place).trim_end_matches('/').into();
    }
    let path = std::path::absolute(folder.join(place)).unwrap_or_default();
    let resolved = if path.is_dir() { path.canonicalize() } else { super::delivery::identity(&path) };
    resolved.unwrap_or_else(|_| tidy(&path)).display().to_string()
}

/// A path or URL as a message names it.
pub(crate) fn shown(folder: &Path, place: &str) -> String {
    if is_url(place) { without_logins(place).into() } else { tidy(&folder.join(place)).display().to_string() }
}

fn invalid(pattern: &str, error: &glob::PatternError) -> Error {
    Problem::new(format!("`{pattern}` is not a valid pattern: {}", error.msg)).invalid()
}

pub(super) fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(['.', '_']) || name.starts_with("~$") || name == "Thumbs.db" || name == "desktop.ini"
}

fn collect(path: PathBuf, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path);
        return Ok(());
    }
    let unlistable = |error| Error::io(format!("list {}", path.display()), error);
    for entry in path.read_dir().map_err(unlistable)? {
        let entry = entry.map_err(unlistable)?.path();
        // A linked folder could lead back to this one.
        if !(is_hidden(&entry) || entry.is_symlink() && entry.is_dir()) {
            collect(entry, files)?;
        }
    }
    Ok(())
}

/// `pipelines/../data/a.csv` as `data/a.csv`, where that is the same file.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, component| {
        match (tidy.components().next_back(), component) {
            (Some(Component::Normal(_)), Component::ParentDir) if !tidy.is_symlink() => drop(tidy.pop()),
            _ => tidy.push(component),
        }
        tidy
    })
}
