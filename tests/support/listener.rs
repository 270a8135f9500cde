//! Loopback servers of the tests' own: one that must hear nothing, and one that speaks TLS.

use std::{io, net::SocketAddr, sync::Arc};

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};

use super::tls::Certificates;

/// The kernel queues a connection whether or not anyone accepts it, so none can be missed.
pub struct Tripwire(std::net::TcpListener);

impl Tripwire {
    pub fn new() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.0.local_addr().unwrap())
    }

    pub fn was_dialled(&self) -> bool {
        self.0.accept().is_ok()
    }
}

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (plain, peer) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(plain).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// Like [`super::listen`], over TLS.
pub async fn listen_tls(routes: axum::Router, tls: &Certificates) -> String {
    let (cert, key) =
        (CertificateDer::from_pem_file(&tls.cert).unwrap(), PrivateKeyDer::from_pem_file(&tls.key).unwrap());
    let settings = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let settings = settings.with_no_client_auth().with_single_cert(vec![cert], key).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(Tls(listener, Arc::new(settings).into()), routes).await });
    url
}
