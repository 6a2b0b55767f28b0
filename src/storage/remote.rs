//! Connecting to S3, Google Cloud Storage and Azure.
//!
//! A store takes its settings from the environment, under the names that its own tools use.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::SpawnedReqwestConnector;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ObjectStore, RetryConfig};

use super::NETWORK;
use crate::error::{Error, Problem, Result};
use crate::secret::{self, login_and_query, without_logins};

/// Settings that take the place of environment variables.
static OVERRIDES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Gives the stores that are opened from now on a setting, named as its environment variable is.
pub(crate) fn set_variable(name: &str, value: &str) {
    OVERRIDES.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), value.into());
}

/// Whether a location is a URL, and not a path.
pub(crate) fn is_url(location: &str) -> bool {
    location.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric))
}

/// A bucket or container, and a path in it.
pub(super) struct Remote {
    pub objects: Arc<dyn ObjectStore>,
    /// Its URL without the path, credentials or a query.
    pub bucket: String,
    /// As it is written, so that a wildcard or a `%` is what it seems.
    pub path: String,
}

impl Remote {
    pub(super) fn connect(url: &str) -> Result<Self> {
        // A space would end the URL, as it does in a sentence.
        let unbroken = url.replace(' ', "\0");
        let (clean, (login, query)) = (without_logins(&unbroken).replace('\0', " "), login_and_query(&unbroken));
        let wrong = |message: &str, hint: &str| Problem::new(format!("{clean}: {message}")).hint(hint).invalid();
        let (scheme, rest) = clean.split_once("://").unwrap_or_default();
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let bucket = format!("{scheme}://{host}");
        let network = NETWORK.as_ref().map_err(|error| Error::io("start threads", error.to_string()))?;
        let connector = SpawnedReqwestConnector::new(network.handle().clone());
        let retry = RetryConfig { retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };

        macro_rules! build {
            ($builder:ty, $settings:expr) => {{
                let builder = <$builder>::new().with_url(&bucket).with_http_connector(connector).with_retry(retry);
                let builder = known($settings).fold(builder, |builder, (key, value)| builder.with_config(key, value));
                builder.build().map(|store| Arc::new(store) as Arc<dyn ObjectStore>)
            }};
        }
        let objects = match (scheme, login.and_then(|login| login.split_once(':')), query) {
            ("s3" | "s3a", keys, None) => {
                let keys = keys.map(|(id, key)| [("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", key)]);
                let decoded = |(name, value)| (name, percent_encoding::percent_decode_str(value).decode_utf8_lossy());
                build!(AmazonS3Builder, settings("AWS_", keys.into_iter().flatten().map(decoded)))
            }
            ("gs", None, None) => build!(GoogleCloudStorageBuilder, settings("GOOGLE_", None::<(_, &str)>)),
            ("az" | "abfs" | "abfss", None, signature) => {
                let signature = signature.map(|query| ("AZURE_STORAGE_SAS_KEY", query));
                build!(MicrosoftAzureBuilder, settings("AZURE_", signature))
            }
            ("s3" | "s3a" | "gs" | "az" | "abfs" | "abfss", ..) => {
                return Err(wrong("this store takes no settings in its URL", "give them in the environment"));
            }
            _ => return Err(wrong("this is not an object store", "use a path, or s3://, gs://, az:// or abfss://")),
        };
        let objects = objects.map_err(|error| wrong(&error.to_string(), "see the URL, and the store's variables"))?;
        Ok(Self { objects, bucket, path: path.trim_end_matches('/').into() })
    }
}

/// The variables with a prefix. Later ones win: the environment, the overrides, and then those of the URL.
fn settings(
    prefix: &str,
    of_url: impl IntoIterator<Item = (&'static str, impl Into<String>)>,
) -> Vec<(String, String)> {
    let environment =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let overrides = OVERRIDES.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let of_url = of_url.into_iter().map(|(name, value)| (name.into(), value.into()));
    let mut settings = Vec::new();
    for (name, value) in environment.chain(overrides).chain(of_url).filter(|(name, _)| name.starts_with(prefix)) {
        if ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word)) && !name.ends_with("_FILE") {
            secret::remember(&value);
        }
        if name.contains("ENDPOINT") && value.starts_with("http://") {
            // Whoever writes such an endpoint means it, unless they also say otherwise.
            settings.insert(0, (format!("{prefix}ALLOW_HTTP"), "true".into()));
        }
        settings.push((name, value));
    }
    settings
}

/// The settings that a store knows, under its own keys.
fn known<K: FromStr>(settings: Vec<(String, String)>) -> impl Iterator<Item = (K, String)> {
    settings.into_iter().filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
}
