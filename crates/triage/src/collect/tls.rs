//! Opens a TLS connection to see which certificate is served. It sends no credentials and trusts
//! nothing that it reads, so the certificate need not be valid: an expired one is the point.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme, StreamOwned};

const LONGEST_HEAD: u64 = 4096;

/// Keeps the certificate, since a server that wants one from its client ends the handshake early.
#[derive(Debug)]
struct CertificateRecorder {
    served: OnceLock<Vec<u8>>,
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for CertificateRecorder {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.served.get_or_init(|| served.to_vec());
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}

/// The certificate as PEM, then the start of the answer to a request for `/livez`.
pub(super) fn greet(address: &str, limit: Duration) -> io::Result<String> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, and no secret is sent")]
    let provider = rustls::crypto::ring::default_provider();
    let schemes = provider.signature_verification_algorithms.supported_schemes();
    let recorder = Arc::new(CertificateRecorder { served: OnceLock::new(), schemes });
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(recorder.clone())
        .with_no_client_auth();
    let connection = ClientConnection::new(config.into(), name).map_err(io::Error::other)?;
    let mut stream = StreamOwned::new(connection, connect(address, limit)?);
    let mut answer = Vec::new();
    let exchanged = (stream.write_all(b"GET /livez HTTP/1.0\r\n\r\n"))
        .and_then(|()| stream.take(LONGEST_HEAD).read_to_end(&mut answer));
    let Some(served) = recorder.served.get() else {
        return Err(exchanged.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()));
    };
    let (served, answer) = (BASE64_STANDARD.encode(served), String::from_utf8_lossy(&answer));
    Ok(format!("-----BEGIN CERTIFICATE-----\n{served}\n-----END CERTIFICATE-----\n{answer}"))
}

fn connect(address: &str, limit: Duration) -> io::Result<TcpStream> {
    let addresses: Vec<_> = address.to_socket_addrs()?.take(2).collect();
    let mut failure = io::Error::other("no such host");
    for resolved in &addresses {
        match TcpStream::connect_timeout(resolved, limit / addresses.len() as u32) {
            Ok(stream) => return stream.set_read_timeout(Some(limit)).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
