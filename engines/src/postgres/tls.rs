//! The TLS modes, under MySQL's names and libpq's.

use std::path::PathBuf;
use std::sync::Arc;

use proto::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::certificate;
use crate::Address;
use crate::libpq::at_home;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Proof {
    None,
    Chain,
    Name,
}

pub struct Tls {
    /// With it or without, in the order in which to try.
    pub tries: &'static [bool],
    /// The handshake is the first thing sent.
    pub is_direct: bool,
    pub config: ClientConfig,
}

pub fn options(address: &Address) -> Result<Tls> {
    let conninfo = address.conninfo()?;
    let file = |keyword, usual| conninfo.get(keyword).map(PathBuf::from).or_else(|| at_home(usual));
    let root = file("sslrootcert", ".postgresql/root.crt");
    // As in libpq, a CA that there is gets used.
    let if_rooted = if root.is_some() { Proof::Chain } else { Proof::None };
    let mode = conninfo.get("sslmode").unwrap_or("prefer").trim().to_lowercase().replace('_', "-");
    let (tries, proof): (&[bool], _) = match mode.as_str() {
        "disabled" | "disable" => (&[false], Proof::None),
        "allow" => (&[false, true], if_rooted),
        "prefer" => (&[true, false], if_rooted),
        "preferred" => (&[true, false], Proof::None),
        "require" => (&[true], if_rooted),
        "required" => (&[true], Proof::None),
        "verify-ca" => (&[true], Proof::Chain),
        "verify-identity" | "verify-full" => (&[true], Proof::Name),
        mode => {
            let modes = "disable, allow, prefer, require, verify-ca or verify-full";
            return Err(address.refusal(format!("ssl-mode={mode} (or PGSSLMODE) is unknown. Use {modes}")));
        }
    };
    let (is_system, is_direct) =
        (conninfo.get("sslrootcert") == Some("system"), conninfo.get("sslnegotiation") == Some("direct"));
    let refusals = [
        (is_system && proof != Proof::Name, "sslrootcert=system needs sslmode=verify-full"),
        (is_direct && tries != [true], "sslnegotiation=direct needs sslmode=require or stronger"),
        (
            proof != Proof::None && at_home(".postgresql/root.crl").is_some(),
            "rowproof cannot honour the list of revoked certificates in ~/.postgresql/root.crl. Run it with another HOME",
        ),
    ];
    refusals.iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, why)| Err(address.refusal(why)))?;

    let unusable = |path: &PathBuf, why: &dyn std::fmt::Display| {
        address.refusal(format!("cannot read {} for TLS: {why}. Give a PEM file", path.display()))
    };
    let certificates = |path: &PathBuf| {
        let read = || CertificateDer::pem_file_iter(path)?.collect::<std::result::Result<Vec<_>, _>>();
        let all = read().map_err(|error| unusable(path, &error))?;
        if all.is_empty() { Err(unusable(path, &"it holds no certificate")) } else { Ok(all) }
    };
    let mut roots = RootCertStore::empty();
    let given = match root.filter(|_| proof != Proof::None) {
        Some(_) if is_system => rustls_native_certs::load_native_certs().certs,
        Some(path) => certificates(&path)?,
        None => (roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()), Vec::new()).1,
    };
    roots.add_parsable_certificates(given.clone());
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Verifier { proof, roots, given, algorithms: provider.signature_verification_algorithms };
    let versions = [(&TLS12, "ssl_min_protocol_version", "TLSv1.3"), (&TLS13, "ssl_max_protocol_version", "TLSv1.2")];
    let versions = versions.into_iter().filter(|(_, bound, other)| conninfo.get(bound) != Some(other));
    let versions: Vec<_> = versions.map(|(version, ..)| version).collect();
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions);
    let builder = builder.map_err(|_| address.refusal("ssl_min_protocol_version is above the max. Correct one"))?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let is_shown = |_: &PathBuf| tries != [false] && conninfo.get("sslcertmode") != Some("disable");
    let chain = file("sslcert", ".postgresql/postgresql.crt").filter(is_shown);
    let mut config = match (chain, file("sslkey", ".postgresql/postgresql.key")) {
        (Some(chain), Some(path)) => {
            let key = PrivateKeyDer::from_pem_file(&path).map_err(|error| unusable(&path, &error))?;
            builder.with_client_auth_cert(certificates(&chain)?, key).map_err(|error| unusable(&chain, &error))?
        }
        (Some(_), None) => return Err(address.refusal("ssl-cert and ssl-key go together. Give both")),
        (None, _) => builder.with_no_client_auth(),
    };
    config.enable_sni = conninfo.get("sslsni") != Some("0");
    config.alpn_protocols.extend(is_direct.then(|| b"postgresql".to_vec()));
    Ok(Tls { tries, is_direct, config })
}

#[derive(Debug)]
struct Verifier {
    proof: Proof,
    roots: RootCertStore,
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.proof >= Proof::Chain {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // PostgreSQL's manual has a server's self-signed certificate serve as its own CA, which rustls refuses.
            if !(self.given.contains(certificate) && certificate::is_current(certificate, now)) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.proof == Proof::Name && !certificate::has_common_name(certificate, name) {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_unverified(|| verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_unverified(|| verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// A signature proves nothing where any certificate is taken, and rustls cannot parse every self-made one.
    fn unless_unverified(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.proof == Proof::None { Ok(HandshakeSignatureValid::assertion()) } else { verify() }
    }
}
