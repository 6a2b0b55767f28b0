//! The `http` step.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::try_join_all;
use hashbrown::HashMap;
use indexmap::IndexSet;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::exchange::{MAX_ANSWER_BYTES, Outage, Patience, check_replies};
use crate::error::{Error, Problem, Result};
use crate::model::{Http, Origin, QualityStep};
use crate::storage::wait_remote;

const DEFAULT_BATCH_SIZE: u32 = 100;
const DEFAULT_CONCURRENCY: u8 = 8;
/// How much of the latest questions and answers is remembered.
const MEMO_BYTES: usize = 16 << 20;

pub(super) struct Service {
    client: Client,
    url: Url,
    /// As it is written, because a variable may hold a secret.
    shown: String,
    batch_size: usize,
    requests: Semaphore,
    patience: Patience,
    memo: Mutex<Memo>,
}

#[derive(Default)]
struct Memo {
    replies: HashMap<String, Arc<str>>,
    bytes: usize,
}

impl Service {
    pub(super) fn new(step: &QualityStep, http: &Http, origin: &Origin) -> Result<Self> {
        let expand = |path: &str, text: &str| origin.expand(text).map_err(|problem| origin.invalid(path, problem));
        let url =
            Url::parse(&expand("http/url", &http.url)?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let not_a_url =
            || origin.invalid("http/url", Problem::new(format!("`{}` is not an http or https URL", http.url)));
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &http.headers {
            let header =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(expand("http/headers", value)?).ok());
            let (name, value) = header.ok_or_else(|| {
                origin.invalid("http/headers", Problem::new(format!("`{name}` is not a valid header")))
            })?;
            headers.insert(name, value);
        }
        let patience = Patience::of(step);
        // Entities go to the address that the model names, and nowhere else.
        let client = Client::builder()
            .default_headers(headers)
            .timeout(patience.timeout)
            .redirect(reqwest::redirect::Policy::none());
        let url = url.ok_or_else(not_a_url)?;
        // A proxy cannot reach this machine's own loopback.
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let client = if is_local { client.no_proxy() } else { client };
        Ok(Self {
            url,
            client: client.build().map_err(|error| Error::io("start an HTTP client", error))?,
            shown: http.url.clone(),
            batch_size: http.batch_size.unwrap_or(DEFAULT_BATCH_SIZE) as usize,
            requests: Semaphore::new(http.concurrency.unwrap_or(DEFAULT_CONCURRENCY).into()),
            patience,
            memo: Mutex::default(),
        })
    }

    /// A reply to each question. One that was asked lately is not asked again.
    pub(super) fn ask(&self, questions: &[String]) -> Result<Vec<Arc<str>>> {
        let memo = || self.memo.lock().unwrap_or_else(PoisonError::into_inner);
        let known: Vec<_> = questions.iter().map(|question| memo().replies.get(question).cloned()).collect();
        let new: IndexSet<&str> =
            questions.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(new, _)| &**new).collect();
        let listed: Vec<&str> = new.iter().copied().collect();
        let send = async |questions: &[&str]| {
            let _turn = self.requests.acquire().await;
            self.patience.persist(async || self.post(questions).await).await
        };
        let replies = wait_remote(try_join_all(listed.chunks(self.batch_size).map(send)))?;
        let replies: Vec<Arc<str>> = replies.into_iter().flatten().map(Arc::from).collect();

        let mut memo = memo();
        if memo.bytes > MEMO_BYTES {
            *memo = Memo::default();
        }
        for (question, reply) in listed.into_iter().zip(&replies) {
            memo.bytes += question.len() + reply.len() + 64;
            memo.replies.insert(question.into(), reply.clone());
        }
        let reply = |(question, known): (&String, Option<Arc<str>>)| {
            known.or_else(|| Some(replies[new.get_index_of(&**question)?].clone()))
        };
        Ok(questions.iter().zip(known).filter_map(reply).collect())
    }

    async fn post(&self, questions: &[&str]) -> Result<Vec<String>, Outage> {
        let failed = |error: reqwest::Error| match error.is_timeout() {
            true => self.patience.timed_out(),
            false => {
                let error: &dyn std::error::Error = &error.without_url();
                let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
                Outage::passing(format!("{} cannot be reached: {root}", self.shown))
            }
        };
        let request = self.client.post(self.url.clone()).body(format!("[{}]", questions.join(",")));
        let mut response = request.send().await.map_err(failed)?;
        let status = response.status();
        if !status.is_success() {
            let may_pass = status.is_server_error()
                || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
            let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let pause = may_pass.then(|| Duration::from_secs(seconds.unwrap_or(0)));
            return Err(Outage { cause: format!("{} answered {status}", self.shown), pause });
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(Outage::lasting(format!("its answer is longer than {} MB", MAX_ANSWER_BYTES >> 20)));
            }
        }
        let replies: Vec<&RawValue> =
            serde_json::from_slice(&body).map_err(|_| Outage::lasting("its answer is not a JSON array"))?;
        let replies: Vec<String> = replies.into_iter().map(|reply| reply.get().into()).collect();
        check_replies(&replies, questions.len()).map(|()| replies)
    }
}
