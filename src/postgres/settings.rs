//! Where and how to connect: from the URL, then a service file, then the `PG*` variables, as libpq has it.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use crate::error::{Error, Problem, Result};
use crate::secret;

/// Each setting, with the variable that gives its default. The first [`FOR_THE_DRIVER`] go to the driver as they are.
const SETTINGS: [(&str, &str); 30] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("fallback_application_name", ""),
    // Text always travels as UTF-8.
    ("client_encoding", ""),
];
const FOR_THE_DRIVER: usize = 18;
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
const DEFAULT_PORT: &str = "5432";

/// Whether a place is a PostgreSQL database.
pub(crate) fn is_url(place: &str) -> bool {
    place.starts_with("postgres://") || place.starts_with("postgresql://")
}

/// Everything that a connection needs.
#[derive(Clone)]
pub(crate) struct Settings {
    values: HashMap<String, String>,
    /// The URL without its credentials and query.
    pub name: String,
}

impl Settings {
    pub(crate) fn of(url: &str) -> Result<Self> {
        let mut values = parse(url)?;
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        if let Some(service) = values.get("service").cloned().or_else(|| variable("PGSERVICE")) {
            let file = variable("PGSERVICEFILE").map_or_else(|| home().join(".pg_service.conf"), PathBuf::from);
            for (key, value) in service_settings(&file, &service)? {
                values.entry(key).or_insert(value);
            }
        }
        for (key, name) in SETTINGS.iter().filter(|(_, name)| !name.is_empty()) {
            variable(name).map(|value| values.entry((*key).into()).or_insert(value));
        }
        let known = SETTINGS.map(|(key, _)| key);
        if let Some(key) = values.keys().find(|key| !known.contains(&key.as_str())) {
            let problem = Problem::new(format!("the connection setting `{key}` is not supported"));
            return Err(problem.suggest(key, known).invalid());
        }
        if values.get("gssencmode").is_some_and(|mode| mode == "require") {
            return Err(Problem::new("GSSAPI encryption is not supported").hint("use `sslmode`").invalid());
        }
        let mut settings = Self { values, name: String::new() };
        settings.complete();
        Ok(settings)
    }

    /// Fills in the defaults that depend on this machine.
    fn complete(&mut self) {
        let port = self.get("port").unwrap_or(DEFAULT_PORT).to_owned();
        let socket = SOCKET_FOLDERS.into_iter().find(|folder| Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists());
        let host = self.get("host").or(self.get("hostaddr")).or(socket).unwrap_or("localhost").to_owned();
        let application = self.get("fallback_application_name").unwrap_or("sluicebox").to_owned();
        self.values.entry("application_name".into()).or_insert(application);
        self.values.insert("host".into(), host.clone());
        let login = || ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        let user = self.get("user").map(String::from).or_else(login).unwrap_or_default();
        let database = self.get("dbname").unwrap_or(&user).to_owned();
        if let Some(password) = self.filed_password([&host, &port, &database, &user]) {
            self.values.entry("password".into()).or_insert(password);
        }
        // A password that is also a name, as in `postgres:postgres`, would take that name out of every message.
        let is_name = |password: &&str| [&*user, &database, &host, "postgresql"].iter().any(|n| n.contains(password));
        self.get("password").filter(|password| !is_name(password)).into_iter().for_each(secret::remember);
        self.name = format!("postgres://{}:{port}/{database}", host.replace('/', "%2F"));
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The file that a setting names, or else the one of this name in `~/.postgresql` if it is there.
    pub(super) fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        let default = || Some(home().join(".postgresql").join(default)).filter(|path| path.exists());
        self.get(key).map(PathBuf::from).or_else(default)
    }

    pub(super) fn ssl_mode(&self) -> &str {
        let trusts_the_system = self.get("sslrootcert") == Some("system");
        self.get("sslmode").unwrap_or(if trusts_the_system { "verify-full" } else { "prefer" })
    }

    /// The driver's settings for each attempt to connect.
    pub(super) fn attempts(&self) -> Result<Vec<Config>> {
        let modes: &[SslMode] = match self.ssl_mode() {
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
            other => {
                let modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
                return Err(Problem::new(format!("`{other}` is no `sslmode`")).suggest(other, modes).invalid());
            }
        };
        let is_socket = self.get("hostaddr").is_none()
            && self.get("host").is_some_and(|hosts| hosts.split(',').all(|host| host.starts_with('/')));
        let pair = |(key, _): &(&str, &str)| {
            let value = self.get(key)?.replace('\\', r"\\").replace('\'', r"\'");
            Some(format!("{}='{value}' ", key.replace("keepalives_count", "keepalives_retries")))
        };
        let config: Config = String::from_iter(SETTINGS[..FOR_THE_DRIVER].iter().filter_map(pair))
            .parse()
            .map_err(|error| Problem::new(format!("{}: {}", self.name, super::connection::reason(&error))).invalid())?;
        let modes = if is_socket { &[SslMode::Disable] } else { modes };
        Ok(modes.iter().map(|mode| config.clone().ssl_mode(*mode).clone()).collect())
    }

    /// The first line of the password file that matches. A file that others can read is ignored.
    fn filed_password(&self, [hosts, ports, database, user]: [&str; 4]) -> Option<String> {
        let file = self.get("passfile").map_or_else(|| home().join(".pgpass"), PathBuf::from);
        file.metadata().ok().filter(|file| file.permissions().mode() & 0o077 == 0)?;
        let (host, port) = (hosts.split(',').next()?, ports.split(',').next()?);
        let wanted = [if SOCKET_FOLDERS.contains(&host) { "localhost" } else { host }, port, database, user];
        std::fs::read_to_string(file).ok()?.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
            let fields = password_fields(line);
            let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
            fields.into_iter().nth(4).filter(|_| matches)
        })
    }
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

/// The settings of `postgres://[user[:password]@][host[:port]][,...][/database][?key=value&...]`.
fn parse(url: &str) -> Result<HashMap<String, String>> {
    let Some((_, rest)) = url.split_once("://").filter(|_| is_url(url)) else {
        return Err(Problem::new("a database is named by a `postgres://` URL").invalid());
    };
    let (login, rest) = match rest[..rest.find('/').unwrap_or(rest.len())].rfind('@') {
        Some(at) => (&rest[..at], &rest[at + 1..]),
        None => ("", rest),
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = (servers.split(','))
        .map(|server| server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "")))
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let malformed = || {
        let problem = Problem::new("the database's URL is malformed");
        problem.hint("in a user or a password, write `/`, `?`, `@` and `%` as `%2F`, `%3F`, `%40` and `%25`").invalid()
    };
    // The message quotes nothing, since what stands in the wrong place may be a password.
    if database.contains('@') || !ports.concat().bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(malformed());
    }
    let (hosts, ports) = (hosts.join(","), if ports.concat().is_empty() { String::new() } else { ports.join(",") });
    let mut pairs =
        vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let pair = pair.split_once('=').ok_or_else(malformed)?;
        pairs.push(if pair == ("ssl", "true") { ("sslmode", "require") } else { pair });
    }
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Ok(pairs.into_iter().filter(|(_, value)| !value.is_empty()).map(|(k, v)| (decoded(k), decoded(v))).collect())
}

fn service_settings(file: &Path, service: &str) -> Result<Vec<(String, String)>> {
    let text = std::fs::read_to_string(file).map_err(|error| Error::io(format!("read {}", file.display()), error))?;
    let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    if !lines.any(|line| line == format!("[{service}]")) {
        return Err(Problem::new(format!("{} has no service `{service}`", file.display())).invalid());
    }
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Ok(pairs.map(|(key, value)| (key.into(), value.into())).collect())
}

/// A line of the password file, cut at the colons that no backslash escapes.
fn password_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}
