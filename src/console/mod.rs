//! The console: the report's views, live, and pages that act on the lake.
//!
//! A page is a plain function of the lake and a [`request::Request`], and calls what the commands call. [`guard`]
//! decides who may ask, and [`site`] runs pages and draws their replies.

mod batches;
mod compare;
mod draft;
mod golden;
mod guard;
mod models;
mod quarantine;
mod request;
mod review;
mod routes;
mod site;
mod sql;
mod staging;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use crate::engine::{Resources, STACK_BYTES};
use crate::error::{Error, Result};
use crate::model::Variables;
use guard::Guard;
use site::Site;

/// The console of one lake, with a port on the loopback interface and a new token.
pub(crate) struct Console {
    listener: TcpListener,
    port: u16,
    guard: Arc<Guard>,
    site: Arc<Site>,
}

impl Console {
    /// Takes a port on 127.0.0.1, or any free one for 0. The `variables` are for hubs' data quality steps.
    pub(crate) fn bind(lake: &str, resources: Resources, variables: Variables, port: u16) -> Result<Self> {
        let failed = |error| Error::io(format!("listen on 127.0.0.1:{port}"), error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        let (port, guard) = (listener.local_addr().map_err(failed)?.port(), Guard::new());
        Ok(Self {
            listener,
            port,
            site: Site::new(lake, resources, variables, &guard.root).into(),
            guard: guard.into(),
        })
    }

    /// Its port.
    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// What each request must prove that it knows. A program sends it as `Authorization: Bearer TOKEN`.
    pub(crate) fn token(&self) -> &str {
        &self.guard.token
    }

    /// The address that lets a browser in.
    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token())
    }

    /// Answers requests until the process ends.
    pub(crate) fn serve(self) -> Result<()> {
        let failed = |error| Error::io("serve the console", error);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().thread_stack_size(STACK_BYTES).build().map_err(failed)?;
        let router = routes::router(self.site, self.guard);
        let serving = async { axum::serve(tokio::net::TcpListener::from_std(self.listener)?, router).await };
        runtime.block_on(serving).map_err(failed)
    }
}
