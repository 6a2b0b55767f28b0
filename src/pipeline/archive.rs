//! Moving loaded files out of the way. Nothing is ever overwritten.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::error::{Error, Result};
use crate::input::{Found, Whereabouts, locate};
use crate::storage::{Store, is_url, sync_path};

/// Moves a file into the folder or URL `archive`, unless it has changed or gone since it was found.
pub(super) fn archive(file: &Found, folder: &Path, archive: &str) -> Result<()> {
    match file
        .is_unchanged()
        .and_then(|is_unchanged| if is_unchanged { transfer(file, folder, archive) } else { Ok(()) })
    {
        // Another run was quicker.
        Err(_) if !file.is_unchanged()? => Ok(()),
        outcome => outcome,
    }
}

fn transfer(file: &Found, folder: &Path, archive: &str) -> Result<()> {
    let failed = |error| Error::io(format!("archive {}", file.name), error);
    let (download, path) = match &file.place {
        Whereabouts::File(path) => (None, path.clone()),
        Whereabouts::Object(bucket, object) => {
            let (target, prefix) = if is_url(archive) { Some(Store::bucket(archive)?) } else { None }.unzip();
            if let Some((target, prefix)) =
                target.zip(prefix).filter(|(target, _)| target.display("") == bucket.display(""))
                && object.size < MOST_COPIED_BYTES
            {
                target.copy_all([(object.location.to_string(), free_key(&target, &prefix, file)?)])?;
                return bucket.delete(object.location.as_ref());
            }
            let download = bucket.download(object)?;
            let path = download.to_path_buf();
            (Some(download), path)
        }
    };
    if is_url(archive) {
        let (target, prefix) = Store::bucket(archive)?;
        let mut upload = target.upload(&free_key(&target, &prefix, file)?)?;
        File::open(&path)
            .and_then(|mut bytes| io::copy(&mut bytes, &mut upload))
            .and_then(|_| upload.finish())
            .map_err(failed)?;
    } else {
        place(&path, Path::new(&locate(folder, archive)), file).map_err(failed)?;
    }
    drop(download);
    match &file.place {
        _ if !file.is_unchanged()? => Ok(()),
        Whereabouts::File(path) => fs::remove_file(path).map_err(failed),
        Whereabouts::Object(bucket, object) => bucket.delete(object.location.as_ref()),
    }
}

/// S3 copies no larger object in one request.
const MOST_COPIED_BYTES: u64 = 5 << 30;

/// `orders.csv`, `orders.2.csv`, `orders.3.csv` and so on.
fn names(file: &Found) -> impl Iterator<Item = String> {
    let name = file.file_name();
    let (stem, extensions) = name.split_at(name.find('.').filter(|dot| *dot > 0).unwrap_or(name.len()));
    std::iter::once(name.to_owned()).chain((2_u64..).map(move |number| format!("{stem}.{number}{extensions}")))
}

fn free_key(bucket: &Store, prefix: &str, file: &Found) -> Result<String> {
    let taken = bucket.list_objects(prefix)?;
    Ok(format!("{prefix}/{}", names(file).find(|name| !taken.contains_key(name)).unwrap_or_default()))
}

/// Moves the file at `path` into `folder`, or where that cannot be done in one step, copies it there.
fn place(path: &Path, folder: &Path, file: &Found) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for target in names(file).map(|name| folder.join(name)).filter(|target| target.symlink_metadata().is_err()) {
        // A relative link would lead nowhere from its new folder, and another disk takes only a copy.
        let moved = if path.is_symlink() {
            Err(Errno::XDEV)
        } else {
            renameat_with(CWD, path, CWD, &target, RenameFlags::NOREPLACE)
        };
        let placed = moved.or_else(|_| {
            let mut copy = tempfile::NamedTempFile::new_in(folder)?;
            fs::copy(path, copy.path())?;
            copy.as_file_mut().set_modified(file.modified.into())?;
            copy.as_file().sync_all()?;
            copy.persist_noclobber(&target).map(drop).map_err(io::Error::from)
        });
        match placed {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            placed => return placed.and_then(|()| sync_path(folder)),
        }
    }
    Ok(())
}
