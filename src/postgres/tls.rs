//! What each `sslmode` asks of the server's certificate.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, version};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Settings;
use crate::error::{Error, Problem, Result};

pub(super) fn connector(settings: &Settings) -> Result<MakeRustlsConnect> {
    #[expect(deprecated, reason = "the object stores use it too, so the binary needs no second one")]
    let provider = Arc::new(ring::default_provider());
    let mode = settings.ssl_mode();
    let roots = if mode == "disable" { None } else { roots(settings)? };
    if roots.is_none() && mode.starts_with("verify") {
        let problem = Problem::new(format!("`sslmode={mode}` needs a root certificate"));
        return Err(problem.hint("name its file with `sslrootcert`, or trust this machine's with `system`").invalid());
    }
    let chain = roots.as_deref().map(|roots| chain_verifier(roots, settings, &provider)).transpose()?;
    let versions: &[_] = match settings.get("ssl_min_protocol_version") {
        Some("TLSv1.3") => &[&version::TLS13],
        _ => &[&version::TLS13, &version::TLS12],
    };
    let verifier = Verifier {
        provider: provider.clone(),
        roots: roots.unwrap_or_default(),
        chain,
        checks_name: mode == "verify-full",
    };
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions).map_err(unusable)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let own = settings.file("sslcert", "postgresql.crt").zip(settings.file("sslkey", "postgresql.key"));
    let mut config = match own.filter(|_| mode != "disable") {
        Some((certificate, key)) => {
            let key = PrivateKeyDer::from_pem_file(&key).map_err(unreadable(&key))?;
            builder.with_client_auth_cert(read(&certificate)?, key).map_err(unusable)?
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = settings.get("sslsni") != Some("0");
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn roots(settings: &Settings) -> Result<Option<Vec<CertificateDer<'static>>>> {
    if settings.get("sslrootcert") != Some("system") {
        return settings.file("sslrootcert", "root.crt").map(|file| read(&file)).transpose();
    }
    if settings.ssl_mode() != "verify-full" {
        return Err(Problem::new("`sslrootcert=system` needs `sslmode=verify-full`").invalid());
    }
    Ok(Some(rustls_native_certs::load_native_certs().certs))
}

fn chain_verifier(
    roots: &[CertificateDer<'static>],
    settings: &Settings,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<WebPkiServerVerifier>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    let revoked = settings.file("sslcrl", "root.crl").map(|file| read(&file)).transpose()?.unwrap_or_default();
    let builder = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
    builder.with_crls(revoked).build().map_err(unusable)
}

fn read<T: PemObject>(file: &Path) -> Result<Vec<T>> {
    T::pem_file_iter(file).and_then(Iterator::collect).map_err(unreadable(file))
}

fn unreadable(file: &Path) -> impl FnOnce(rustls::pki_types::pem::Error) -> Error {
    move |error| Error::io(format!("read {}", file.display()), error.to_string())
}

fn unusable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::io("set up TLS", error)
}

/// With root certificates it checks the chain, and otherwise only that the server holds its certificate's key.
#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    roots: Vec<CertificateDer<'static>>,
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use rustls::Error::InvalidCertificate;
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        let outcome = match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // A self-signed certificate is often its own root, which the web's rules forbid and libpq allows.
            Err(InvalidCertificate(CertificateError::Other(_))) if self.roots.contains(certificate) => {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
            }
            other => other.map(drop),
        };
        match outcome {
            Err(InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            other => other.map(|()| ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
