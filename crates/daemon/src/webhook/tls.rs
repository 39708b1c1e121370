//! Accepts TLS connections, each with the certificate that is current then.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::{Current, PATIENCE};
use crate::Error;

/// A key that is not the certificate's is refused, so a renewal that is half written does no harm.
pub(super) fn identity(certificate: &Path, key: &Path) -> Result<ServerConfig, String> {
    let unread = |path: &Path, what: &str, error| match error {
        pem::Error::Io(error) => format!("{}: {error}", path.display()),
        _ => format!("{}: this is not a {what} in PEM form", path.display()),
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unread(certificate, "certificate", error))?;
    let secret =
        PrivateKeyDer::from_pem_file(key).map_err(|error| unread(key, "private key", error))?;
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, and is what kube uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                format!("{} is not the key of {}", key.display(), certificate.display())
            }
            _ => format!("cannot use {} with {}: {error}", certificate.display(), key.display()),
        })
}

type Connection = (TlsStream<TcpStream>, SocketAddr);

pub(super) struct Listener {
    socket: TcpListener,
    identity: Current<ServerConfig>,
    /// Side by side, so that a silent client holds up no other.
    handshakes: JoinSet<Option<Connection>>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, identity: Current<ServerConfig>) -> Result<Self, Error> {
        let socket =
            TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
        tracing::info!(address = %socket.local_addr()?, "listening");
        Ok(Self { socket, identity, handshakes: JoinSet::new() })
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Connection {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.socket) => {
                    let acceptor = TlsAcceptor::from(self.identity.borrow().clone());
                    self.handshakes.spawn(handshake(acceptor, stream, peer));
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

async fn handshake(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    peer: SocketAddr,
) -> Option<Connection> {
    // An answer is a few small writes, each of which a pod's creation waits for.
    let _ = stream.set_nodelay(true);
    match timeout(PATIENCE, acceptor.accept(stream)).await.ok()? {
        Ok(stream) => Some((stream, peer)),
        // A port check, or a client that has found another connection free.
        Err(error) if error.kind() != io::ErrorKind::InvalidData => None,
        // Under `failurePolicy: Ignore` this may be the only sign of a wrong `caBundle`.
        Err(error) => {
            tracing::warn!(%peer, %error, "a TLS handshake failed");
            None
        }
    }
}
