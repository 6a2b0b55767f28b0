//! Scaling out on Ballista: the driver's link to a scheduler, and the scheduler's and executors' processes.
//!
//! Everything that needs the `cluster` feature is in `ballista/`. What the executors do is described by the lower
//! layers, as [`task`](crate::task)s and as queries' plans.
#![cfg_attr(not(feature = "cluster"), allow(dead_code))]

#[cfg(feature = "cluster")]
mod ballista;
mod catalogue;

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

#[cfg(not(feature = "cluster"))]
pub(crate) use absent::{connect, run_executor, run_scheduler};
#[cfg(feature = "cluster")]
pub(crate) use ballista::{connect, run_executor, run_scheduler};

use crate::engine::Resources;

/// Where a scheduler listens. It is written `df://HOST:PORT`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    /// With its brackets, if it is an IPv6 address.
    host: String,
    port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |url: url::Url| {
            let address = Self { host: url.host_str()?.into(), port: url.port()? };
            (address.to_string() == text.trim_end_matches('/')).then_some(address)
        };
        text.parse().ok().and_then(parse).ok_or("write a scheduler's address as `df://HOST:PORT`")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "df://{}:{}", self.host, self.port)
    }
}

/// How an executor is started.
pub(crate) struct ExecutorSettings {
    pub scheduler: Address,
    pub bind: IpAddr,
    /// The first of its two ports, unless it picks free ones.
    pub port: Option<u16>,
    /// Each thread runs one task at a time.
    pub resources: Resources,
    /// Where it makes its folder for shuffles and spills.
    pub scratch: PathBuf,
}

/// What a scheduler or an executor has to tell.
pub(crate) enum Event {
    Listening(std::net::SocketAddr),
    /// An executor, by the mark that ends its files' names.
    Joined {
        executor: String,
        host: String,
        cores: usize,
    },
    /// A process of another version has been turned away.
    Refused(String),
    Task {
        work: String,
        took: Duration,
        error: Option<String>,
    },
}

pub(crate) type OnEvent = Arc<dyn Fn(Event) + Send + Sync>;

#[cfg(not(feature = "cluster"))]
mod absent {
    use super::{Address, ExecutorSettings, OnEvent};
    use crate::error::{Problem, Result};

    fn refuse<T>() -> Result<T> {
        let hint = "build it with `cargo build --release --features cluster`";
        Err(Problem::new("this build has no cluster support").hint(hint).invalid())
    }

    pub(crate) fn connect(_: &Address) -> Result<crate::task::Cluster> {
        refuse()
    }

    pub(crate) fn run_scheduler(_: std::net::SocketAddr, _: OnEvent) -> Result<()> {
        refuse()
    }

    pub(crate) fn run_executor(_: ExecutorSettings, _: OnEvent) -> Result<()> {
        refuse()
    }
}
