//! Telling a process that is at work from one that has died.
//!
//! On a disk a lease is a locked file, which the kernel releases the moment that its process ends. On an object store
//! it is a time, renewed while the process works. Nothing depends on that being judged rightly: a batch that is taken
//! for dead is ended in the log, and can then no longer commit.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use rustix::process::{Pid, test_kill_process};

use crate::error::Result;
use crate::storage::Store;

const LEASES: &str = "_store/leases";
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// Leaves room for slow requests, and for clocks that disagree.
const LAPSES_AFTER: TimeDelta = TimeDelta::seconds(60);

/// Names the processes whose ids mean the same to us: those of this boot, in this container.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let place = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .and_then(|boot| Ok(format!("{boot}{}", fs::read_link("/proc/self/ns/pid")?.display())));
    let place = place.unwrap_or_else(|_| uuid::Uuid::new_v4().to_string());
    format!("{:016x}", twox_hash::XxHash3_64::oneshot(place.as_bytes()))
});

/// The leases that this process holds.
static OURS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

fn ours() -> MutexGuard<'static, BTreeSet<String>> {
    OURS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held from before a batch begins until it has ended.
#[derive(Debug)]
pub(super) struct Lease {
    pub name: String,
    store: Store,
    /// Unlocked only after the file is removed.
    _lock: Option<File>,
    renewal: Option<(mpsc::Sender<()>, JoinHandle<bool>)>,
}

pub(super) fn key(name: &str) -> String {
    format!("{LEASES}/{name}")
}

/// The process that took a lease, if that was on this machine.
fn process(name: &str) -> Option<Pid> {
    Pid::from_raw(name.strip_prefix(&*MACHINE)?.split('-').nth(1)?.parse().ok()?)
}

impl Lease {
    pub(super) fn is_ours(name: &str) -> bool {
        process(name) == Some(rustix::process::getpid())
    }

    pub(super) fn take(store: &Store) -> Result<Self> {
        let name = format!("{}-{}-{}", *MACHINE, std::process::id(), uuid::Uuid::new_v4().simple());
        ours().insert(name.clone());
        let (key, mut lease) = (key(&name), Self { name, store: store.clone(), _lock: None, renewal: None });
        if store.is_rehearsal() {
            return Ok(lease);
        }
        if let Some(path) = store.local(&key) {
            let lock = || {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                File::create_new(&path).and_then(|file| file.lock().map(|()| file))
            };
            lease._lock = Some(lock().map_err(store.failed("write", &key))?);
            return Ok(lease);
        }
        // A batch's own start counts as the first renewal, so a short one makes no request for its lease. Executors,
        // though, look for it.
        let mut has_written = store.cluster().map(|_| store.put(&key, Utc::now().to_rfc3339())).transpose()?.is_some();
        let ((stop, stopped), renewed, renewed_key) = (mpsc::channel(), store.clone(), key.clone());
        let renew = move || {
            while stopped.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
                let _ = renewed.put(&renewed_key, Utc::now().to_rfc3339());
                has_written = true;
            }
            has_written
        };
        lease.renewal = Some((stop, std::thread::Builder::new().spawn(renew).map_err(store.failed("renew", &key))?));
        Ok(lease)
    }

    /// Whether the lease of this name, which was taken at `since`, is still held.
    pub(super) fn is_held(store: &Store, name: &str, since: DateTime<Utc>) -> Result<bool> {
        let (key, is_fresh) = (key(name), |time| Utc::now() - time < LAPSES_AFTER);
        if Self::is_ours(name) && ours().contains(name) {
            return Ok(true);
        }
        let Some(path) = store.local(&key) else {
            if Self::is_ours(name)
                || process(name).is_some_and(|process| test_kill_process(process) == Err(rustix::io::Errno::SRCH))
            {
                return Ok(false);
            }
            let renewed = |bytes: bytes::Bytes| std::str::from_utf8(&bytes).ok()?.parse::<DateTime<Utc>>().ok();
            return Ok(is_fresh(since) || store.get(&key)?.and_then(renewed).is_some_and(is_fresh));
        };
        match File::open(path).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Ok(Err(TryLockError::Error(error))) | Err(error) => Err(store.failed("read", &key)(error)),
        }
    }

    /// Removes what a dead process left of its lease.
    pub(super) fn clear(store: &Store, name: &str) -> Result<()> {
        store.delete(&key(name))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        ours().remove(&self.name);
        let has_renewed = self.renewal.take().is_some_and(|(stop, thread)| {
            drop(stop);
            thread.join().unwrap_or(true)
        });
        if has_renewed || self._lock.is_some() {
            let _ = Self::clear(&self.store, &self.name);
        }
    }
}

/// Something that one process at a time may have. It is free again if that process dies.
pub(super) enum Lock {
    File {
        _locked: File,
    },
    /// An object that names a lease.
    Object(Lease, &'static str),
}

impl Lock {
    /// Without `wait`, `None` if it is taken.
    pub(super) fn take(store: &Store, key: &'static str, wait: bool) -> Result<Option<Self>> {
        if let Some(path) = store.local(key) {
            let file = File::create(path).map_err(store.failed("lock", key))?;
            return match if wait { file.lock().map_err(TryLockError::Error) } else { file.try_lock() } {
                Err(TryLockError::WouldBlock) => Ok(None),
                locked => locked.map(|()| Some(Self::File { _locked: file })).map_err(store.failed("lock", key)),
            };
        }
        let (lease, mut pause) = (Lease::take(store)?, Duration::from_millis(10));
        while !store.create(key, format!("{} {}", lease.name, Utc::now().to_rfc3339()).into())? {
            let Some(holder) = store.get(key)? else { continue };
            let holder = String::from_utf8_lossy(&holder);
            let (name, since) = holder.split_once(' ').unwrap_or_default();
            if name == lease.name {
                // A request that had arrived was sent again.
                break;
            } else if !Lease::is_held(store, name, since.parse().unwrap_or_default())? {
                store.delete(key)?;
            } else if wait {
                crate::interrupt::check()?;
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(500));
            } else {
                return Ok(None);
            }
        }
        Ok(Some(Self::Object(lease, key)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Self::Object(lease, key) = self {
            let _ = lease.store.delete(key);
        }
    }
}
