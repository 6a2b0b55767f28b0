//! Keeping credentials out of the ledger, messages and reports.

use std::borrow::Cow;
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::{Captures, Regex};

/// A shorter value would be found in ordinary words.
const SHORTEST_SECRET: usize = 6;

/// The credentials that this process has been given.
static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// A URL's parts: the scheme, what stands before an `@`, the rest, and a query. A password may hold a `/`, which a
/// port is told from by its digits, and a `?` without a `name=` is a wildcard.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    let login = r"[^\s/:@]*:(?:\d*[^\s/\d@]\S*?|\d*)|[^\s/:@]*";
    let pattern = format!(
        r#"([a-zA-Z][\w+.-]*://)(?:((?:{login})(?:@[^\s/@]*?)*)@)?([^\s`'"]*?)(\?[\w.%-]+=[^\s`'")]*|[\s`'"]|$)"#
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

/// A store's error document, which may quote the request and its signature.
static ERROR_DOCUMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?s)(?:<\?xml[^>]*>\s*)?<Error>.*?<Code>([^<]*)</Code>(?:.*?<Message>([^<\n]*))?.*?(?:</Error>|$)";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Has [`redact`] hide this value from now on.
pub(crate) fn remember(secret: &str) {
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    if secret.len() >= SHORTEST_SECRET && secrets.iter().all(|known| known != secret) {
        secrets.push(secret.into());
    }
}

/// The text with no URL's credentials or query, and none of the remembered secrets.
pub(crate) fn redact(text: &str) -> String {
    let mut text = without_logins(text).into_owned();
    if text.contains("<Error>") {
        text = ERROR_DOCUMENT.replace_all(&text, "$1: $2").into_owned();
    }
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    secrets.iter().fold(text, |text, secret| text.replace(secret, "***"))
}

/// The text with each URL's credentials and query left out.
pub(crate) fn without_logins(text: &str) -> Cow<'_, str> {
    if !text.contains("://") {
        return text.into();
    }
    URL.replace_all(text, |url: &Captures<'_>| {
        let end = if url[4].starts_with('?') { "" } else { &url[4] };
        // Azure writes a container where others write a user.
        match url.get(2).filter(|user| url[1].starts_with("abfs") && !user.as_str().contains(':')) {
            Some(container) => format!("{}{}@{}{end}", &url[1], container.as_str(), &url[3]),
            None => format!("{}{}{end}", &url[1], &url[3]),
        }
    })
}

/// What a URL holds besides its place: the text before its `@`, and its query.
pub(crate) fn login_and_query(url: &str) -> (Option<&str>, Option<&str>) {
    let Some(parts) = URL.captures(url) else { return (None, None) };
    (parts.get(2).map(|login| login.as_str()), parts.get(4).and_then(|query| query.as_str().strip_prefix('?')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_their_credentials_and_nothing_else() {
        for (text, redacted) in [
            ("s3://id:pass@bucket/a.csv", "s3://bucket/a.csv"),
            ("s3://id:7a/b+c@bucket/a.csv", "s3://bucket/a.csv"),
            ("s3://id:123@bucket/a@b.csv", "s3://bucket/a@b.csv"),
            ("postgres://me:p@ss@host:5432/db?password=x&y=z", "postgres://host:5432/db"),
            ("https://token@host/a", "https://host/a"),
            ("GET https://a.net/c/b?sv=1&sig=x%2F in 2s", "GET https://a.net/c/b in 2s"),
            ("`az://c/a?sig=x` and s3://u:p@b/c.", "`az://c/a` and s3://b/c."),
            ("<?xml v?><Error><Code>Denied</Code><Message>No</Message><Key>k</Key></Error>!", "Denied: No!"),
        ] {
            assert_eq!(redact(text), redacted);
        }
        for text in ["s3://b/orders_?.csv", "http://host:9000/a@b", "abfss://box@me.dfs.core.windows.net/a", "a@b.c"] {
            assert_eq!(redact(text), text);
        }
    }
}
