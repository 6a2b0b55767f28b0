//! Who may ask.
//!
//! A browser trades the token for a cookie. Browsers send a host's cookies to all its ports, so the cookie is bound to
//! a random path, under which all pages are. No other program on this machine can then collect it.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use uuid::Uuid;

const COOKIE: &str = "sluicebox=";

/// Sent with every response.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) struct Guard {
    pub token: String,
    /// The path of the first page.
    pub root: String,
}

impl Guard {
    pub(super) fn new() -> Self {
        let [token, root] = [(); 2].map(|()| Uuid::new_v4().simple().to_string());
        Self { token, root: format!("/{}", &root[..12]) }
    }

    /// Hashes compare in constant time.
    fn is_token(&self, given: &str) -> bool {
        blake3::hash(given.as_bytes()) == blake3::hash(self.token.as_bytes())
    }

    /// The response to a request that does not get to a page.
    fn turn_away(&self, request: &Request) -> Option<Response> {
        let values =
            |name: HeaderName| request.headers().get_all(name).iter().map(|value| value.to_str().unwrap_or(""));
        let refuse = |status: StatusCode, why: &str| Some((status, format!("{why}\n")).into_response());
        // Another name that resolves to this machine is some other site's. A tunnel may change the port.
        let host = values(header::HOST).next().unwrap_or_default();
        let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
        if !["127.0.0.1", "localhost", "[::1]"].contains(&name) {
            return refuse(StatusCode::FORBIDDEN, "The console answers only as 127.0.0.1 or localhost.");
        }
        if values(header::ORIGIN).any(|origin| origin.strip_prefix("http://") != Some(host)) {
            return refuse(StatusCode::FORBIDDEN, "The console takes requests only from its own pages.");
        }

        let only_reads = [Method::GET, Method::HEAD].contains(request.method());
        let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        if only_reads && query.any(|(name, value)| name == "token" && self.is_token(&value)) {
            let cookie = format!("{COOKIE}{}; Path={}; HttpOnly; SameSite=Lax", self.token, self.root);
            return Some(([(header::SET_COOKIE, cookie)], Redirect::to(&self.root)).into_response());
        }
        if values(header::AUTHORIZATION).filter_map(|value| value.strip_prefix("Bearer ")).any(|own| self.is_token(own))
        {
            return None;
        }
        let cookies = values(header::COOKIE).flat_map(|cookies| cookies.split(';'));
        if !cookies.filter_map(|cookie| cookie.trim().strip_prefix(COOKIE)).any(|own| self.is_token(own)) {
            let why = "Open the address that `sluicebox serve` printed. Its token is new at each start.";
            return refuse(StatusCode::UNAUTHORIZED, why);
        }
        // A browser adds the cookie by itself, so it must also say who is asking.
        if !only_reads && values(header::ORIGIN).next().is_none() {
            return refuse(StatusCode::FORBIDDEN, "A change must name its Origin, or carry the token as a Bearer.");
        }
        None
    }
}

pub(super) async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.turn_away(&request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}
